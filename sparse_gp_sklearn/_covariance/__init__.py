"""A scikit-learn kernel tree, compiled to values and pullbacks."""

from .compiler import compile_kernel, has_white_noise
from .covariance import Covariance, Role

__all__ = ["Covariance", "Role", "compile_kernel", "has_white_noise"]
