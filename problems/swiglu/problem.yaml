description: The SwiGLU gate in bf16
cases:
  small: {tokens: 3, width: 24}
  odd: {tokens: 67, width: 1003}
