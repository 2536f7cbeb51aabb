description: The correlation of two tensors, for each sample
cases:
  small: {batch_size: 4, channels: 2, height: 4, width: 4}
  odd: {batch_size: 37, channels: 3, height: 41, width: 43}
