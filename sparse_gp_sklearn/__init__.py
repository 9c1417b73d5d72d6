"""Gaussian processes for scikit-learn that scale: pseudo-points, blocks and Power EP."""

from ._predictive import predict_interval
from ._regressor import SparseGPRegressor

__version__ = "0.1.0"
__all__ = ["SparseGPRegressor", "predict_interval"]
