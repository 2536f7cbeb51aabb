description: A softmax over wide rows
cases:
  small: {rows: 3, width: 20}
  odd: {rows: 37, width: 50257}
