description: A scaled sum and a ReLU
# Other values for the constants of model.py. Solutions are checked on each.
cases:
  small: {rows: 2, columns: 4}
  odd: {rows: 37, columns: 1031}
