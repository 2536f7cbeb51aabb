description: The running sum along each row
cases:
  small: {rows: 3, width: 20}
  odd: {rows: 37, width: 10007}
