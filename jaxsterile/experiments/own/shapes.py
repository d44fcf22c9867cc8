"""Free normalisations, and the covariances of shapes that were published already normalised.

Normalising data so that w . x is fixed leaves a covariance C with C w = 0. The same w then
normalises the prediction, and chi2 is that of the pseudo-inverse of C.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsterile.experiments.measurement import FreeNormalisation
from jaxsterile.experiments.own.covariance import Matrix, PerBin

# The variance of a group's normalisation, as a share of what independent bins would give it.
_NEARLY_FIXED = 0.1
_FIXED = 0.01

Groups = Int[np.ndarray, " bins"]


def normalisation_groups(label: Groups, is_empty: Bool[np.ndarray, " bins"]) -> Groups:
    """Bins with one label share a normalisation. Empty ones join any group, and add nothing."""
    label = np.where(is_empty, label[~is_empty][0], label)
    return np.unique(label, return_inverse=True)[1]


def is_normalised(covariance: Matrix, null: PerBin) -> bool:
    """Whether a covariance leaves the total rate no variance, but for its rounding."""
    found = _fixed_sum(covariance, null)
    return found is not None and found.variance_share < _FIXED


class _Sum(NamedTuple):
    weights: PerBin
    variance_share: float


def _fixed_sum(covariance: Matrix, null: PerBin) -> _Sum | None:
    """Any sum with positive weights that this covariance leaves almost no variance."""
    errors = np.sqrt(np.diag(covariance))
    if not (errors.all() and null.any()) or np.count_nonzero(covariance) == len(errors):
        return None
    direction = null / errors / np.linalg.norm(null / errors)
    correlation = covariance / np.outer(errors, errors)
    # The added term scales the best weights, C^-1 null, and keeps them finite if C is singular.
    try:
        weights = np.linalg.solve(correlation + np.outer(direction, direction), direction)
    except np.linalg.LinAlgError:
        return None
    share = 1 / (weights @ direction) - 1
    is_fixed = abs(share) < _NEARLY_FIXED and (weights > 0).all()
    return _Sum(weights / errors, share) if is_fixed else None


def shape_only(
    group: Groups, null: PerBin, covariance: Matrix, is_empty: Bool[np.ndarray, " bins"]
) -> tuple[FreeNormalisation, Matrix]:
    """The free normalisation of normal data, and a covariance that is regular along it."""
    variances = np.diag(covariance)
    # For independent bins, these weights make the sum the best estimate of a common factor.
    weights = np.divide(null, variances, out=np.zeros_like(null), where=variances > 0)
    factor_variances = 1 / np.bincount(group, weights * null)
    fixed_groups = []
    for number in range(group.max() + 1):
        bins = np.flatnonzero((group == number) & ~is_empty)
        own = _fixed_sum(covariance[np.ix_(bins, bins)], null[bins])
        if own is not None:
            weights[bins] = own.weights
            fixed_groups.append(number)
    if fixed_groups:
        is_member = group[:, None] == np.array(fixed_groups)
        covariance = _with_factor_variances(
            covariance, is_member, null, weights, _FIXED * factor_variances[fixed_groups]
        )
    return FreeNormalisation(group, weights), covariance


def _with_factor_variances(
    covariance: Matrix,
    is_member: Bool[np.ndarray, "bins groups"],
    null: PerBin,
    weights: PerBin,
    variances: Float[np.ndarray, " groups"],
) -> Matrix:
    """The same errors of each group's shape, and these of its normalisation. chi2 ignores those."""
    shapes = is_member * null[:, None]
    estimators = (is_member * weights[:, None] / (weights @ shapes)).T
    normalise = np.eye(len(null)) - shapes @ estimators
    return normalise @ covariance @ normalise.T + (shapes * variances) @ shapes.T
