"""The stages of one verdict, from starting its workers to its finished result."""
