"""Probit classification in dense algebra, one site at a time. It shares no package code."""

import numpy as np
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

GRID = np.linspace(-10, 10, 801)
LOG_WEIGHTS = -0.5 * GRID**2 - logsumexp(-0.5 * GRID**2)


def tilted_moments(mean, variance, power):
    """The log mass, mean and variance of ``N(f; mean, variance) Φ(f)^power``, on a fine grid."""
    f = mean + np.sqrt(variance) * GRID
    logs = LOG_WEIGHTS + power * log_ndtr(f)
    p = np.exp(logs - logs.max())
    log_mass, p = logs.max() + np.log(p.sum()), p / p.sum()
    return log_mass, p @ f, p @ (f - p @ f) ** 2


class DenseEP:
    """Sequential Power EP on the values g at the rows, with prior covariance Q.

    Without Z, Q is the whole kernel, and power 1 is the EP of Rasmussen and Williams, chapter 3.
    """

    def __init__(self, kernel, X, signs, power=1.0, Z=None):
        self.kernel, self.X, self.Z, a = kernel, X, Z, power
        Q, n = self.Q(X, X), len(X)
        D = kernel.diag(X) - np.diag(Q)
        tau, nu, terms = np.zeros((3, n))
        cov = Q.copy()
        for _ in range(200):
            before = np.append(tau, nu)
            for i in range(n):
                mean, variance = cov[i] @ nu, cov[i, i]
                v = 1 / (1 / variance - a * tau[i])
                m = v * (mean / variance - a * nu[i])
                log_mass, f_mean, f_variance = tilted_moments(signs[i] * m, v + D[i], a)
                gain = v / (v + D[i])  # the regression of g on f
                g_mean = m + gain * (signs[i] * f_mean - m)
                g_variance = v + gain**2 * (f_variance - v - D[i])
                site_mass = 0.5 * (np.log(variance / v) + mean**2 / variance - m**2 / v)
                terms[i] = (log_mass - site_mass) / a
                change = (1 / g_variance - 1 / v) / a - tau[i]
                tau[i], nu[i] = tau[i] + change, (g_mean / g_variance - m / v) / a
                cov -= np.outer(cov[i], cov[i]) * change / (1 + change * variance)
            if np.abs(np.append(tau, nu) - before).max() < 1e-9:
                break
        else:
            raise AssertionError("The dense EP did not converge.")
        B = np.eye(n) + tau[:, None] * Q
        self.alpha, self.shrinkage = np.linalg.solve(B, nu), np.linalg.solve(B, np.diag(tau))
        self.energy = 0.5 * nu @ cov @ nu - 0.5 * np.linalg.slogdet(B)[1] + terms.sum()

    def Q(self, A, B):
        kernel, Z = self.kernel, self.Z
        if Z is None:
            return kernel(A, B.copy())
        Kuu = kernel(Z, Z.copy())
        Kuu += 1e-10 * np.mean(np.diag(Kuu)) * np.eye(len(Z))
        return kernel(A, Z) @ np.linalg.solve(Kuu, kernel(Z, B))

    def latent(self, queries):
        cross = self.Q(queries, self.X)
        explained = np.einsum("ij,jk,ik->i", cross, self.shrinkage, cross)
        return cross @ self.alpha, self.kernel.diag(queries) - explained

    def probability(self, queries):
        mean, variance = self.latent(queries)
        return norm.cdf(mean / np.sqrt(1 + variance))
