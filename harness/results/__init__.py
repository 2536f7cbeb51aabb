"""Results: their schema, their finding codes, their files, and the scores derived from them."""
