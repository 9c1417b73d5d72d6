"""A fitted model: its state and parts, its stored form, and what is read from it."""
