"""Variances from few samples, moderated by what all genes show (Smyth 2004, as in limma)."""

import numpy as np
from scipy import optimize, special
from scipy.interpolate import CubicSpline

_KNOTS = 4  # of the trend's natural spline, as in limma
_GENES_FOR_A_TREND = 30
# Genes move together, so in a few samples their variances can agree, and all be too small, by one
# chance. The prior's degrees of freedom then come out in the thousands.
_MOST_BORROWED = 10


def moderate(variances: np.ndarray, df: int, level: np.ndarray) -> tuple[np.ndarray, float]:
    """Each gene's variance, shrunk towards a trend in `level`, and the degrees of freedom."""
    prior, prior_df = fit_prior(variances, df, level)
    borrowed = min(prior_df, _MOST_BORROWED, df * (len(variances) - 1))
    return (borrowed * prior + df * variances) / (borrowed + df), borrowed + df


def fit_prior(variances: np.ndarray, df: int, level: np.ndarray) -> tuple[np.ndarray, float]:
    """The scale and degrees of freedom of an F distribution, from the moments of the logarithms."""
    if len(variances) < 3:
        return variances, 0.0
    logs = np.log(np.maximum(variances, 1e-5 * (np.median(variances) or 1))) - _log_bias(df)
    knots = np.unique(np.quantile(level, np.linspace(0, 1, _KNOTS)))
    basis = np.ones((len(logs), 1))
    if len(logs) >= _GENES_FOR_A_TREND and len(knots) > 1:
        basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(level)
    trend = basis @ np.linalg.lstsq(basis, logs, rcond=None)[0]
    spread = np.square(logs - trend).sum() / (len(logs) - basis.shape[1])
    excess = spread - special.polygamma(1, df / 2)
    if excess < 1e-8:
        return np.exp(trend), np.inf
    prior_df = optimize.brentq(lambda d: special.polygamma(1, d / 2) - excess, 1e-4, 1e9)
    return np.exp(trend + _log_bias(prior_df)), prior_df


def _log_bias(df: float) -> float:
    """The mean logarithm of a χ² divided by its degrees of freedom."""
    return float(special.digamma(df / 2) - np.log(df / 2))
