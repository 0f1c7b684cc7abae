"""The model written out plainly in float64, sharing no code with the package."""

import numpy as np
from scipy import sparse
from scipy.special import log_softmax


def ring(n):
    """Each node is joined to the next two on either side, with rows that sum to 1."""
    offsets = [1, 2, n - 2, n - 1]
    upper = sparse.diags_array([0.25] * 4, offsets=offsets, shape=(n, n))
    return sparse.csr_array(upper + upper.T)


def example(n=400, d=60, n_classes=2, rng=0):
    """Sparse, correlated genes and labels in runs along a ring. Gene c marks class c."""
    rng = np.random.default_rng(rng)
    codes = np.where(rng.random(n) < 0.25, rng.integers(n_classes, size=n), np.arange(n) // 20)
    codes %= n_classes
    log_rate = rng.normal(-0.5, 0.5, d) + rng.normal(0, 0.5, (n, 1))
    log_rate[np.arange(n), codes] += 1.5
    return np.log1p(rng.poisson(np.exp(log_rate))).astype(np.float32), codes, ring(n)


def fourth_moment_weights(X):
    X = X.astype(np.float64)
    return ((X - X.mean(axis=0)) ** 4).mean(axis=0) ** 0.25


def losses(eta, codes, alpha):
    """Each node's loss, where class c has probability in proportion to exp(2 η_c)."""
    log_p = log_softmax(2 * eta, axis=1)
    own = log_p[np.arange(len(codes)), codes]
    if alpha == 0:
        return -own
    mass = np.exp((1 + alpha) * log_p).sum(axis=1)
    return (mass - (1 + 1 / alpha) * np.exp(alpha * own) + 1 / alpha) / (1 + alpha)


def slopes(eta, codes, alpha):
    """The derivatives of `losses` in η, by central differences."""
    steps = 1e-5 * np.eye(eta.shape[1])
    rises = [losses(eta + h, codes, alpha) - losses(eta - h, codes, alpha) for h in steps]
    return np.column_stack(rises) / 2e-5


def against_zero(eta):
    """A binary predictor as the two of classes −1 and +1."""
    return np.column_stack([0 * eta, eta])


def gene_violation(gradient, coef, lambda_, weights, sides=None):
    """With `sides`, a coefficient may only have that sign, and where that is 0 none."""
    scaled = gradient / weights
    if sides is not None and (np.sign(coef) != sides)[coef != 0].any():
        return np.inf
    at_zero = abs(scaled) if sides is None else -sides * scaled
    return np.where(coef == 0, at_zero - lambda_, abs(scaled + lambda_ * np.sign(coef))).max()


def beta_violation(gradient, beta, low, high):
    return max(gradient * (beta > low + 1e-9), -gradient * (beta < high - 1e-9))


def path_violations(path, X, y, graph, **options):
    """The worst violation of the optimality conditions at each λ of `fit_path`, relative to λ."""
    X, votes = X.astype(np.float64), graph @ y
    weights = options.get("penalty_weights", fourth_moment_weights(X))
    covariates = options.get("covariates", np.empty((len(y), 0)))
    bound = options.get("max_beta", np.inf)
    bounds = (options["beta"],) * 2 if "beta" in options else (-bound, bound)
    worst = []
    for step, (lambda_, coef) in enumerate(zip(path.lambdas, path.coef.toarray(), strict=True)):
        eta = path.intercept[step] + X @ coef + path.beta[step] * votes
        eta += covariates @ path.covariate_coef[step]
        r = slopes(against_zero(eta), (y > 0) * 1, options.get("robustness", 0))[:, 1] / len(y)
        violations = [
            gene_violation(r @ X, coef, lambda_, weights, options.get("sides")),
            beta_violation(r @ votes, path.beta[step], *bounds),
            abs(r.sum()) * options.get("fit_intercept", True),
            *abs(r @ covariates),
        ]
        worst.append(max(violations) / lambda_)
    return np.array(worst)
