description: The correlation of two tensors, for each sample
cases:
  small: {batch_size: 4, channels: 2, height: 4, width: 4}
  odd: {batch_size: 37, channels: 3, height: 41, width: 43}
  single: {batch_size: 1, channels: 1, height: 200, width: 200}
  faint: {batch_size: 601, channels: 1, height: 2, width: 3, std: 0.0001}
