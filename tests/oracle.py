"""The model in dense O(N³) algebra, straight from its definition. It shares no package code."""

import numpy as np
from scipy.stats import multivariate_normal


class Dense:
    """Blocked Power EP for distinct rows. ``noise`` is added to the kernel's own white noise."""

    def __init__(self, kernel, X, y, Z, labels, power, objective="pep", noise=0.0):
        self.kernel, self.X, self.Z = kernel, X, Z
        self.y = np.reshape(y, (len(X), -1))
        self.power, self.objective = power, objective
        self.Kuu = kernel(Z, Z.copy())
        self.Kuu += 1e-10 * np.mean(np.diag(self.Kuu)) * np.eye(len(Z))
        self.S = np.diag(self.white(X) + noise)
        self.blocked_D = self.D(X, X) * np.equal.outer(labels, labels)
        self.C = self.Q(X, X) + power * self.blocked_D + self.S

    def white(self, X):
        return self.kernel.diag(X) - np.diag(self.kernel(X, X.copy()))

    def Q(self, A, B):
        return self.kernel(A, self.Z) @ np.linalg.solve(self.Kuu, self.kernel(self.Z, B))

    def D(self, A, B):
        return self.kernel(A, B.copy()) - self.Q(A, B)

    def value(self):
        a, ratio = self.power, np.linalg.solve(self.S, self.blocked_D)
        if self.objective == "generative":
            penalty = 0.0
        elif self.objective == "tight":
            penalty = 0.5 * np.log1p(np.linalg.eigvals(ratio).real).sum()
        elif a == 0:
            penalty = 0.5 * np.trace(ratio)
        else:
            penalty = (1 - a) / (2 * a) * np.log1p(a * np.linalg.eigvals(ratio).real).sum()
        density = multivariate_normal(cov=self.C)
        return sum(density.logpdf(column) - penalty for column in self.y.T)

    def predict(self, queries, sets=None, presence=None):
        """The mean and latent covariance. ``sets`` lists the rows that each query is given.

        ``presence`` fades them, which changes the weights but not the rows' true noise.
        """
        X, Kuu = self.X, self.Kuu
        Kuf = self.kernel(self.Z, X)
        mean_u = Kuf @ np.linalg.solve(self.C, self.y)
        cov_u = Kuu - Kuf @ np.linalg.solve(self.C, Kuf.T)
        noisy_D, D_query = self.D(X, X) + self.S, self.D(X, queries)
        W = np.zeros((len(queries), len(X)))
        for i, R in enumerate([] if sets is None else sets):
            assumed, root = noisy_D[np.ix_(R, R)], np.ones(len(R))
            if presence is not None:
                share, total, S = presence[i], np.diag(assumed).copy(), np.diag(self.S)[R]
                # Scaling by the roots of the presences keeps an infinite noise out of the matrix.
                root = np.sqrt(share)
                assumed = assumed * np.outer(root, root)
                raised = S * (total / S) ** (1 - share) ** 2
                np.fill_diagonal(assumed, share * (total - S) + raised)
            W[i, R] = root * np.linalg.solve(assumed, root * D_query[R, i])
        G = np.linalg.solve(Kuu, self.kernel(self.Z, queries) - Kuf @ W.T).T
        cov = self.D(queries, queries) - W @ D_query - (W @ D_query).T + W @ noisy_D @ W.T
        return G @ mean_u + W @ self.y, cov + G @ cov_u @ G.T


def nearest(X, queries, k, metric=1.0):
    """Each query's k nearest rows, by brute force."""
    distances = np.linalg.norm((queries[:, None] - X) / metric, axis=-1)
    return np.argsort(distances, axis=1)[:, :k]


def fading(points, queries, k):
    """Each query's k nearest points, and how far each is present."""
    near = nearest(points, queries, k + 1)
    squares = ((queries[:, None] - points[near]) ** 2).sum(axis=-1)
    gaps = squares[:, k:] - squares[:, :k]
    band = 0.3 * min(1, np.sqrt(32 / k))
    t = np.minimum(gaps / (band * gaps.mean(axis=1, keepdims=True) + 1e-6 * squares[:, k:]), 1)
    return near[:, :k], 3 * t**2 - 2 * t**3


def finite_differences(f, x, step=1e-5):
    """Central differences of a function of a vector, with the slopes on the last axis."""
    slopes = [(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    return np.stack(slopes, axis=-1)
