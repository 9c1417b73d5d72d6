"""A fitted model: its state, its stored form, and what is read from it or added to it."""
