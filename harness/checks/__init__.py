"""Whether a solution agrees with its reference. One file for each kind of check."""
