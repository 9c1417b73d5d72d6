"""Power EP in dense algebra, one site at a time. It shares no package code."""

import numpy as np
from scipy.special import gammaln, log_ndtr, logsumexp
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


def probit(y, f):
    return y * log_ndtr(f) + (1 - y) * log_ndtr(-f)


def poisson(y, f):
    return y * f - np.exp(f) - gammaln(y + 1)


class BlockEP:
    """Sequential Power EP with a site on each f, under the PITC prior. With no Z, Q is zero.

    A row's cavity takes the fraction a of its block out of the posterior over u, and then lets
    the block's other sites, each to the power a, inform f. At power 1 that is plain EP.
    """

    def __init__(self, kernel, X, y, log_density, labels, Z=None, power=1.0, weight=1.0):
        n, a = len(X), power
        V = np.zeros((n, 0))
        if Z is not None:
            Kuu = kernel(Z, Z.copy())
            Kuu += 1e-10 * np.mean(np.diag(Kuu)) * np.eye(len(Z))
            V = np.linalg.solve(np.linalg.cholesky(Kuu), kernel(Z, X)).T
        same = np.equal.outer(labels, labels)
        Q, weight = V @ V.T, weight * np.ones(n)
        D = (kernel(X) - Q) * same
        self.y, self.S = np.zeros(n), np.full(n, 1e3)
        self.mean, self.variance, terms = np.zeros((3, n))
        for _ in range(200):
            before = np.append(self.y, np.log(self.S))
            for i in range(n):
                # Removing the fraction a of a Gaussian factor leaves it with 1 / (1 - a) times
                # the covariance, so the cavity is a regression on u, and then one on the block.
                Lambda_inv = np.linalg.inv(a * D + np.diag(self.S)) * (1 - a * same[i])
                cov_u = np.linalg.inv(np.eye(V.shape[1]) + V.T @ Lambda_inv @ V)
                mean, cov = V @ cov_u @ V.T @ Lambda_inv @ self.y, V @ cov_u @ V.T + D
                rest = np.flatnonzero(same[i] & (np.arange(n) != i))
                gain = np.linalg.solve(
                    cov[np.ix_(rest, rest)] + np.diag(self.S[rest] / a), cov[rest, i]
                )
                m, v = mean[i] + gain @ (self.y - mean)[rest], cov[i, i] - gain @ cov[rest, i]
                f = m + np.sqrt(v) * GRID
                logs = LOG_WEIGHTS + a * weight[i] * log_density(y[i], f)
                log_mass = logsumexp(logs)
                p = np.exp(logs - log_mass)
                f_mean, f_variance = p @ f, p @ (f - p @ f) ** 2
                S = self.S[i] = a / (1 / f_variance - 1 / v)
                self.y[i] = S * (f_mean / f_variance - m / v) / a
                site = -0.5 * a * (np.log(2 * np.pi * S) + (self.y[i] - f) ** 2 / S)
                terms[i] = (log_mass - logsumexp(LOG_WEIGHTS + site)) / a
                self.mean[i], self.variance[i] = m, v
            if np.abs(np.append(self.y, np.log(self.S)) - before).max() < 1e-7:
                break
        else:
            raise AssertionError("The dense EP did not converge.")
        C = Q + a * D + np.diag(self.S)
        penalty = (1 - a) / a * np.linalg.slogdet(np.eye(n) + a * D / self.S)[1]
        fit = self.y @ np.linalg.solve(C, self.y) + np.linalg.slogdet(2 * np.pi * C)[1]
        self.energy = terms.sum() - 0.5 * (fit + penalty)
