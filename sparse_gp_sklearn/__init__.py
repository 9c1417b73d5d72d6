"""Gaussian processes for scikit-learn that scale: pseudo-points, blocks and Power EP."""

from ._classifier import SparseGPClassifier
from ._quantiles import predict_interval, predict_quantiles
from ._regressor import SparseGPRegressor

__version__ = "0.2.0"
__all__ = ["SparseGPClassifier", "SparseGPRegressor", "predict_interval", "predict_quantiles"]
