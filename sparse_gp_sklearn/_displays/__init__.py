"""The displays that :mod:`sparse_gp_sklearn.plotting` publishes."""
