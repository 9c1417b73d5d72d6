"""Translate a scikit-learn kernel tree into nodes."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._execution.backend import HostArray
from .covariance import Covariance, Role
from .extra_kernels import Columns, Periodic
from .general import General, GeneralNoise, white_part
from .nodes import Leaf, Linear, Node, One, Parameter, Power, Scaled, constant, plus, times
from .periodic import Cyclic
from .radial import Matern, Quadratic, SquaredExponential
from .table_kernel import TableKernel

#: An unknown kernel's two diagonals differ by less than this share when it holds no noise.
_ROUNDING = 1e-13


class _Parts(NamedTuple):
    """``kernel(X) = signal(X, X) + diag(white(X))``. ``None`` stands for zero."""

    signal: Node | None
    white: Node | None = None


class _Compiler:
    """One walk over a kernel tree, which meets the hyperparameters in the order of theta."""

    def __init__(self, spread: HostArray) -> None:
        self.spread = spread
        self.theta: list[float] = []
        self.bounds: list[HostArray] = []
        self.roles: list[Role] = []
        self.leaves: list[Leaf] = []

    def reserve(self, theta: HostArray, bounds: HostArray, role: Role) -> slice:
        start = len(self.theta)
        self.theta.extend(theta)
        self.bounds.extend(bounds)
        self.roles.extend([role] * len(theta))
        return slice(start, len(self.theta))

    def parameter(self, kernel: sk.Kernel, name: str, role: Role, width: int = 1) -> Parameter:
        value = np.ravel(np.asarray(getattr(kernel, name), dtype=float))
        label = f"{type(kernel).__name__}'s {name}"
        if len(value) not in (1, width):
            raise ValueError(
                f"{label} has {len(value)} entries. Give it one"
                + (f", or one for each of its {width} columns." if width > 1 else ".")
            )
        spec = getattr(kernel, f"hyperparameter_{name}")
        may_be_zero = spec.fixed and name in ("constant_value", "noise_level", "sigma_0")
        if not np.all(np.isfinite(value) & ((value > 0) | (may_be_zero & (value == 0)))):
            raise ValueError(f"{label} must be positive and finite, got {getattr(kernel, name)}.")
        if spec.fixed:
            return Parameter(value)
        bounds = np.asarray(spec.bounds, dtype=float)
        if not np.all((bounds[:, 0] >= 0) & (bounds[:, 0] <= bounds[:, 1]) & (bounds[:, 1] > 0)):
            raise ValueError(f"The bounds of {label} must be positive, with the lower one first.")
        with np.errstate(divide="ignore"):
            return Parameter(value, self.reserve(np.log(value), np.log(bounds), role))

    def walk(self, kernel: Any, columns: HostArray) -> _Parts:
        # Exact types: a subclass may compute anything.
        kind = type(kernel)
        if kind in (sk.Sum, sk.Product):
            a, b = self.walk(kernel.k1, columns), self.walk(kernel.k2, columns)
            if kind is sk.Sum:
                return _Parts(plus(a.signal, b.signal), plus(a.white, b.white))
            white = plus(times(a.white, plus(*b)), times(a.signal, b.white))
            return _Parts(times(a.signal, b.signal), white)
        if kind is sk.Exponentiation:
            return self.power(self.walk(kernel.kernel, columns), kernel.exponent)
        if kind is Columns:
            return self.walk(kernel.kernel, columns[kernel.positions(len(columns))])
        if kind is sk.ConstantKernel:
            return _Parts(Scaled(self.parameter(kernel, "constant_value", Role.AMPLITUDE), One()))
        if kind is sk.WhiteKernel:
            return _Parts(None, Scaled(self.parameter(kernel, "noise_level", Role.NOISE), One()))
        if leaf := self.known_leaf(kernel, columns):
            self.leaves.append(leaf)
            return _Parts(leaf)
        return self.unknown(kernel, columns)

    def power(self, base: _Parts, exponent: float) -> _Parts:
        if not 0 < exponent < math.inf:
            raise ValueError(f"A kernel's exponent must be positive and finite, got {exponent}.")
        signal = base.signal and Power(base.signal, exponent)
        if base.white is None or (whole := plus(*base)) is None:
            return _Parts(signal)
        return _Parts(signal, plus(Power(whole, exponent), signal and Scaled(constant(-1), signal)))

    def known_leaf(self, kernel: Any, columns: HostArray) -> Leaf | None:
        kind, d = type(kernel), len(columns)
        if kind in (sk.RBF, sk.Matern):
            nu = float(getattr(kernel, "nu", math.inf))
            if not nu > 0:
                raise ValueError(f"Matern's nu must be positive, got {nu}.")
            length = self.parameter(kernel, "length_scale", Role.LENGTH, d)
            if nu == math.inf:
                return SquaredExponential(columns, length)
            return Matern(columns, length, nu)
        if kind is sk.RationalQuadratic:
            alpha = self.parameter(kernel, "alpha", Role.OTHER)
            return Quadratic(columns, self.parameter(kernel, "length_scale", Role.LENGTH), alpha)
        if kind is TableKernel:
            roughness = self.parameter(kernel, "roughness", Role.OTHER, 2)
            share = self.parameter(kernel, "share", Role.OTHER, np.size(kernel.share))
            return TableKernel.leaf(kernel, columns, roughness, share)
        if kind is sk.DotProduct:
            return Linear(columns, self.parameter(kernel, "sigma_0", Role.OTHER))
        if kind is sk.ExpSineSquared and d > 1:
            raise ValueError(
                f"ExpSineSquared is not positive definite on {d} columns. Use Periodic, or "
                "Columns(ExpSineSquared(), [column]), from sparse_gp_sklearn.kernels."
            )
        if kind in (sk.ExpSineSquared, Periodic):
            length = self.parameter(kernel, "length_scale", Role.OTHER, d)
            return Cyclic(columns, length, self.parameter(kernel, "periodicity", Role.OTHER, d))
        return None

    def unknown(self, kernel: Any, columns: HostArray) -> _Parts:
        if isinstance(kernel, sk.CompoundKernel):
            raise ValueError(
                "CompoundKernel holds one kernel for each target, but all targets share one "
                "here. Pass a single kernel, or fit one model a target."
            )
        if not isinstance(kernel, sk.Kernel):
            raise TypeError(
                f"kernel must be an instance from sklearn.gaussian_process.kernels, such as "
                f"RBF(), or None. Got {kernel!r}."
            )
        spread = self.spread[columns]
        role = Role.NOISE if isinstance(kernel, sk.WhiteKernel) else Role.OTHER
        slot = self.reserve(kernel.theta, kernel.bounds, role)
        self.leaves.append(leaf := General(columns, kernel, slot, spread))
        probe = spread * np.array([[0.5], [1.0]])
        if np.any(white_part(kernel, probe) > _ROUNDING * np.abs(kernel.diag(probe))):
            return _Parts(leaf, GeneralNoise(columns, kernel, slot, spread))
        return _Parts(leaf)


def compile_kernel(kernel: sk.Kernel, spread: HostArray, fixed_noise: float = 0.0) -> Covariance:
    """Compile a kernel for columns of the given typical sizes, and check it."""
    compiler = _Compiler(spread)
    signal, white = compiler.walk(kernel, np.arange(len(spread)))
    if fixed_noise:
        white = plus(white, Scaled(constant(fixed_noise), One()))
    zero = Scaled(constant(0.0), One())
    return Covariance(
        signal or zero,
        white or zero,
        tuple(compiler.leaves),
        np.array(compiler.theta),
        np.reshape(compiler.bounds, (-1, 2)),
        np.array(compiler.roles, dtype=int),
        spread,
    )


def has_white_noise(kernel: sk.Kernel, spread: HostArray) -> bool:
    """Whether a kernel brings its own noise term."""
    return _Compiler(spread).walk(kernel, np.arange(len(spread))).white is not None
