"""From observations to a model: starts, the race among them, and the layout of the rows."""
