"""Takes samples of both sides' times, and derives statistics from them."""
