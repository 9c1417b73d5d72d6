"""From the arguments of a call to the numbers that a model reads."""
