"""A slow float64 minimisation of the toys' chi2, from the paper's formulas alone."""

import numpy as np
from scipy import optimize, special

M = np.r_[np.geomspace(0.01, 0.5, 30, endpoint=False), np.arange(0.5, 100.01, 0.05)]
_SMALL = np.r_[0, np.geomspace(3e-4, 0.5, 34)]
MIXINGS = np.r_[_SMALL, 1 - _SMALL[-2::-1]]
STARTS = 12


def _chi2(data: np.ndarray, m: np.ndarray, amplitudes: tuple) -> list[np.ndarray]:
    """Each data set's chi2, for arrays of m and of its amplitude that broadcast."""
    (ee, mumu, counts), bins = data.reshape(3, -1), len(data) // 3
    x = 0.2 + 1.8 * (np.arange(bins) + 0.5) / bins
    waves = [
        np.asarray(a)[..., None] * np.sin(np.asarray(m)[..., None] * x) ** 2 for a in amplitudes
    ]
    mean = 1800 / bins + 50 * waves[2]
    return [
        np.sum((ee - 1 + waves[0]) ** 2, axis=-1) / 0.01,
        np.sum((mumu - 1 + waves[1]) ** 2, axis=-1) / 0.01,
        2 * np.sum(mean - counts + special.xlogy(counts, counts / mean), axis=-1),
    ]


def chi2(data: np.ndarray, m: float, a_e: float, a_mu: float) -> float:
    """The oscillatory toy's chi2."""
    return float(
        sum(_chi2(data, np.array(m), (4 * a_e * (1 - a_e), 4 * a_mu * (1 - a_mu), 4 * a_e * a_mu)))
    )


def lowest_chi2(data: np.ndarray, *, unitary: bool = True) -> float:
    """The global minimum: the best local minima of a dense grid, each refined by SLSQP."""
    disappearance, levels = 4 * MIXINGS * (1 - MIXINGS), np.r_[0, np.geomspace(1e-3, 4, 68)]
    ee, mumu, appearance = _chi2(data, M[:, None], (disappearance, disappearance, levels))
    place = np.interp(4 * np.outer(MIXINGS, MIXINGS), levels, range(len(levels)))
    below = np.minimum(place.astype(int), len(levels) - 2)
    share = place - below
    grid = appearance[:, below] * (1 - share) + appearance[:, below + 1] * share
    grid += ee[:, :, None] + mumu[:, None]
    if unitary:
        grid[:, np.add.outer(MIXINGS, MIXINGS) > 1 + 1e-12] = np.inf
    grid[:, :: len(MIXINGS) - 1, :: len(MIXINGS) - 1] = np.inf  # No oscillation has no dips in m.

    starts, half = [], len(_SMALL)
    for e, mu in np.ndindex(2, 2):
        rows, columns = (slice(half - 1, None) if k else slice(half) for k in (e, mu))
        quarter = grid[:, rows, columns]
        profile = np.pad(quarter.min(axis=(1, 2)), 1, constant_values=np.inf)
        for node in np.flatnonzero((profile[1:-1] <= profile[:-2]) & (profile[1:-1] < profile[2:])):
            i, j = np.unravel_index(quarter[node].argmin(), quarter[node].shape)
            starts.append((profile[node + 1], M[node], MIXINGS[rows][i], MIXINGS[columns][j]))
    scale = np.array([0.3, 0.01, 0.01])
    refined = [
        optimize.minimize(
            lambda at: chi2(data, *(at * scale)),
            np.array(start) / scale,
            method="SLSQP",
            bounds=np.array([(0.01, 100), (0, 1), (0, 1)]) / scale[:, None],
            constraints=[optimize.LinearConstraint([0, *scale[1:]], ub=1)] * unitary,
            options={"ftol": 1e-7},
        ).fun
        for _, *start in sorted(starts)[:STARTS]
    ]
    return min(chi2(data, 1.0, 0.0, 0.0), *refined)
