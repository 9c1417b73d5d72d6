"""The contract of a predictive distribution, from which every tool reads the user's units."""

from abc import ABC, abstractmethod

from .._execution.backend import HostArray


class Predictive(ABC):
    """The distribution of a new observation at each query, one column a target.

    An observation is a function of two independent standard normals: the *score* of the latent
    function, which is correlated between queries, and that of the noise, which is not. Arguments
    broadcast against (queries, targets), and may have further leading axes.
    """

    @property
    @abstractmethod
    def mean(self) -> HostArray:
        """The mean, of shape (queries, targets)."""

    @property
    @abstractmethod
    def std(self) -> HostArray:
        """The standard deviation, of the same shape."""

    @property
    def discrete(self) -> bool:
        """Whether an observation is a whole number."""
        return False

    @abstractmethod
    def cdf(self, y: HostArray) -> HostArray:
        """The probability of y or less."""

    @abstractmethod
    def quantile(self, level: HostArray) -> HostArray:
        """The least value that has at least this probability at or below it."""

    @abstractmethod
    def log_density(self, y: HostArray) -> HostArray:
        """The log density of y, or the log probability of a count."""

    @abstractmethod
    def function(self, score: HostArray) -> HostArray:
        """The mean of an observation given the latent score. It rises with the score."""

    @abstractmethod
    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        """The observation that the two scores give."""
