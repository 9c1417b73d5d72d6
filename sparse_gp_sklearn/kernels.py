"""Kernels that scikit-learn lacks. They also work with its own Gaussian processes."""

from ._covariance.extra_kernels import Columns, Periodic
from ._covariance.table_kernel import TableKernel

__all__ = ["Columns", "Periodic", "TableKernel"]
