"""Child processes: starting, watching, containing and ending them, and the locks between them."""
