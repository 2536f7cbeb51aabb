# For code that will be merged: strict, and it must also be right on calls that the problem doesn't declare.
probes: fail
check_accesses: true
