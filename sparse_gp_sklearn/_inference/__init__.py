"""The objective, the posterior and predictions: maths on arrays, with no scikit-learn."""
