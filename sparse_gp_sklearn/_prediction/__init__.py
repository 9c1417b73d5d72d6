"""From a posterior to predictions: the formula, the rows that a query is given, and its tools."""
