"""An estimator's parameters: checked once, then with every ``"auto"`` resolved."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

from sklearn.gaussian_process.kernels import Kernel

from .. import _validation as check
from .._inference.objective import Approximation
from .._likelihood.base import Likelihood
from .._likelihood.counts import NegativeBinomial, Poisson
from .._likelihood.gaussian import Gaussian
from .._likelihood.student import StudentT
from .._model.parts import PARTITIONERS, SELECTORS, check_part
from .._validation import is_auto
from ..partition import TreePartitioner

#: Up to here the exact GP costs no more than its approximation. Sites need several sweeps.
EXACT_ROWS, EXACT_SITES = 2000, 1000
#: Larger blocks gain little, and cost the square of their size for each row.
BLOCK_SIZE = 256
INDUCING = 256
NEIGHBORS = 159

LIKELIHOODS = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The checked parameters. Those with a default are the regressor's alone."""

    kernel: Kernel | None
    categorical_features: Any
    n_inducing: Any
    selector: Any
    block_size: Any
    partitioner: Any
    power: Any
    prediction: str
    n_neighbors: Any
    optimizer: str | Callable[..., Any] | None
    optimize_inducing: Any
    n_restarts_optimizer: int
    max_iter: int
    tol: float
    warm_start: bool
    n_jobs: int | None
    device: Any
    random_state: Any
    verbose: int
    likelihood: Any
    objective: str = "pep"
    noise_variance: float | None = None
    normalize_y: bool = True

    @classmethod
    def of(cls, estimator: Any, **fixed: Any) -> Self:
        """Read and check an estimator's parameters."""
        names = [field.name for field in fields(cls) if hasattr(estimator, field.name)]
        return cls(**{name: getattr(estimator, name) for name in names} | fixed)

    def __post_init__(self) -> None:
        check.check_integer("n_inducing", self.n_inducing, 1, "auto")
        check_part("selector", self.selector, ["auto", *SELECTORS], or_array=True)
        check.check_integer("block_size", self.block_size, 1, "auto")
        check_part("partitioner", self.partitioner, PARTITIONERS)
        check.check_number("power", self.power, 1, "auto")
        check.check_choice("objective", self.objective, ["pep", "generative", "tight"])
        check.check_choice(
            "prediction", self.prediction, ["auto", "inducing", "block", "neighbors"]
        )
        check.check_integer("n_neighbors", self.n_neighbors, 1, "auto")
        check.check_number("noise_variance", self.noise_variance, float("inf"), None)
        check.check_flag("normalize_y", self.normalize_y)
        if not isinstance(self.likelihood, Gaussian | Likelihood):
            check.check_choice(
                "likelihood", self.likelihood, ["auto", *LIKELIHOODS], "a Likelihood"
            )
        if not callable(self.optimizer):
            check.check_choice("optimizer", self.optimizer, ["fmin_l_bfgs_b", None], "a callable")
        check.check_flag("optimize_inducing", self.optimize_inducing, "auto")
        check.check_integer("n_restarts_optimizer", self.n_restarts_optimizer, 0)
        check.check_integer("max_iter", self.max_iter, 1)
        check.check_number("tol", self.tol)
        check.check_flag("warm_start", self.warm_start)
        check.check_jobs(self.n_jobs)
        if not isinstance(self.verbose, bool):
            check.check_integer("verbose", self.verbose, 0)
        if self.objective == "tight" and self.power not in ("auto", 0):
            raise ValueError(
                f"objective='tight' needs power=0 or 'auto', got {self.power}. Use "
                "objective='pep' for other powers."
            )

    @property
    def has_sites(self) -> bool:
        """Whether the likelihood is not Gaussian."""
        return not (
            isinstance(self.likelihood, Gaussian) or self.likelihood in ("auto", "gaussian")
        )

    def resolve_likelihood(self, known_noise: bool) -> Gaussian | Likelihood:
        """The likelihood as an object. ``known_noise`` says whether rows bring their own."""
        in_units = known_noise or self.noise_variance is not None
        if not self.has_sites:
            plain = (
                in_units
                or self.kernel is not None
                or not self.normalize_y
                or self.objective != "pep"
            )
            adapts = is_auto(self.likelihood) and not plain
            return Gaussian(adapts=adapts, normalize=bool(self.normalize_y), pooled=in_units)
        named = isinstance(self.likelihood, str)
        likelihood: Any = LIKELIHOODS[self.likelihood]() if named else self.likelihood
        if in_units or self.objective != "pep":
            raise ValueError(
                "noise_variance, sample_noise and an objective other than 'pep' need Gaussian "
                f"noise, but the likelihood is {likelihood!r}. Drop them, or use 'gaussian'."
            )
        return likelihood  # type: ignore[no-any-return]

    @property
    def staged(self) -> bool:
        """Whether the search is the built-in one."""
        return isinstance(self.optimizer, str)

    @property
    def asked_block_size(self) -> Any:
        """A value on the partitioner wins."""
        size = getattr(self.partitioner, "block_size", None) or self.block_size
        check.check_integer("block_size", size, 1, "auto")
        return size

    @property
    def cuts_by_tree(self) -> bool:
        """Whether the partitioner is the default one, by name or as an object."""
        return type(self.partitioner) is TreePartitioner or self.partitioner == "tree"

    @property
    def compact(self) -> bool:
        """Whether the ``"auto"`` values are those of the compact regime."""
        unasked = is_auto(self.prediction) and is_auto(self.asked_block_size) and self.cuts_by_tree
        # Sites at a fractional power are the paper's method, which has blocks of one row.
        fractional = self.has_sites and unasked and self.power not in ("auto", 1)
        return self.asked_block_size == 1 or self.prediction == "inducing" or fractional

    def inducing_count(self, n_rows: int, default: int) -> int:
        """The number of pseudo-points to ask for. A value on the selector wins."""
        if isinstance(self.selector, str) or hasattr(self.selector, "fit"):
            wanted = getattr(self.selector, "n_inducing", None) or self.n_inducing
            check.check_integer("n_inducing", wanted, 1, "auto")
            count = min(default if is_auto(wanted) else wanted, n_rows)
        else:
            count = len(self.selector)
        check.check_limit(
            "The number of pseudo-points", count, check.MAX_INDUCING, "Lower n_inducing."
        )
        return int(count)

    def resolve(self, n_rows: int, user_blocks: bool = False) -> Plan:
        """Choose the ``"auto"`` values for this many distinct rows."""
        block_size = self.asked_block_size
        if is_auto(block_size):
            block_size, exact = BLOCK_SIZE, EXACT_SITES if self.has_sites else EXACT_ROWS
            if self.cuts_by_tree and not user_blocks:
                block_size = 1 if self.compact else n_rows if n_rows <= exact else BLOCK_SIZE
        block_size = min(block_size, n_rows)
        if not user_blocks:
            check_block_size(block_size)

        power = self.power
        if is_auto(power):
            power = 0.0 if self.objective == "tight" else 0.5 if self.compact else 1.0
        n_neighbors = min(NEIGHBORS if is_auto(self.n_neighbors) else self.n_neighbors, n_rows)
        check.check_limit(
            "The number of neighbours", n_neighbors, check.MAX_NEIGHBORS, "Lower n_neighbors."
        )
        moves = self.compact if is_auto(self.optimize_inducing) else self.optimize_inducing
        return Plan(
            approximation=Approximation.named(self.objective, float(power)),
            n_inducing=self.inducing_count(n_rows, INDUCING),
            block_size=int(block_size),
            n_neighbors=int(n_neighbors),
            optimize_inducing=bool(moves) and self.optimizer is not None,
        )

    def resolve_prediction(self, n_blocks: int) -> str:
        """The prediction rule, which waits for the partitioner's result."""
        if not is_auto(self.prediction):
            return self.prediction
        return "inducing" if self.compact else "block" if n_blocks == 1 else "neighbors"


@dataclass(frozen=True)
class Plan:
    """What the ``"auto"`` values came to. The fitted kernel may still lower the two counts."""

    approximation: Approximation
    n_inducing: int
    block_size: int
    n_neighbors: int
    optimize_inducing: bool


def check_block_size(size: int) -> None:
    """Refuse a block that is too large to factorise."""
    check.check_limit(
        "The size of the largest block",
        size,
        check.MAX_BLOCK_SIZE,
        "Lower block_size, or use a partitioner or blocks that make smaller ones.",
    )
