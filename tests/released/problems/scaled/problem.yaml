description: >
  A scaled sum
backward: true
variations:
  skip: [negative, extreme]
  fixed_inputs: [1]
cases:
  main:
  7: {size: 7, factor: 1e-2}
  column:
    shape: (-1, 1)
