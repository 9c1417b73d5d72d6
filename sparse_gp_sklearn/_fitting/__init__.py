"""From checked parameters and rows to a model: defaults, start values and staged search."""
