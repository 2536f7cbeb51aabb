"""What users hand in: problems, solutions, policies, and the options of a run."""
