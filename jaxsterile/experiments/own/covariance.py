"""Checks of a user's covariance, as such matrices are published: rounded, and often singular."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.values import Values

# A correlation that is printed to two decimals may differ from its mirror image by the last one.
_LARGEST_ASYMMETRY = 0.0101
# Rounding to two digits moves the eigenvalues of n correlations by less than this times sqrt(n).
_ROUNDED_EIGENVALUE = 0.03
_SMALLEST_EIGENVALUE = 1e-12
# How far rounding an error to three digits, and to two, can move its square.
_FINE_ROUNDING = 0.02
_COARSE_ROUNDING = 0.11
_UNPRINTED_VARIANCE = 0.01  # Of the total. One this small may have been rounded to 0.
_SMALLEST_MODE = 1e-10

Matrix = Float[np.ndarray, "bins bins"]
PerBin = Float[np.ndarray, " bins"]


def checked_covariance(matrix: Values, bins: int) -> Matrix:
    """A symmetric matrix of the right size that is no correlation matrix."""
    array = _symmetrised(matrix, bins)
    for unit in (1, 100):
        if (
            bins > 1
            and np.allclose(np.diag(array), unit, rtol=1e-3)
            and abs(array).max() <= 1.001 * unit
        ):
            matrix.refuse(
                f"has {unit} all along its diagonal, so it is a correlation matrix: give it as "
                "the correlation, with the errors"
            )
    return array


def checked_correlation(matrix: Values, bins: int) -> Matrix:
    """A symmetric matrix with 1 on its diagonal. It may be given in percent."""
    array = _symmetrised(matrix, bins)
    unit = 100 if array[0, 0] > 50 else 1
    is_right = np.where(np.eye(bins), abs(array / unit - 1) < 1e-3, True)
    matrix.require(is_right, "lies on a correlation matrix's diagonal, and must be 1")
    return array / unit


def check_semi_definite(matrix: Values, array: Matrix, total_variances: PerBin) -> None:
    """Refuse one part of a total covariance if it is more negative than rounding can make it."""
    largest_errors = np.sqrt(np.diag(array) + _UNPRINTED_VARIANCE * total_variances)
    has_impossible_correlation = (
        abs(array) > (1 + _COARSE_ROUNDING) * np.outer(largest_errors, largest_errors)
    ).any()
    lowest_allowed = -_ROUNDED_EIGENVALUE * len(array) ** 0.5
    if has_impossible_correlation or _lowest_eigenvalue(array, total_variances) < lowest_allowed:
        _refuse_as_indefinite(matrix, array)


def check_definite(matrix: Values, total: Matrix) -> None:
    """Refuse a total covariance that cannot be inverted. `matrix` is the part to blame."""
    if _lowest_eigenvalue(total, np.diag(total)) < _SMALLEST_EIGENVALUE:
        _refuse_as_indefinite(matrix, total)


def check_not_counted_twice(
    matrix: Values, covariance: Matrix, variances: Sequence[tuple[str, PerBin]]
) -> None:
    """Refuse a covariance that already holds one of the named variances that it would add to."""
    for name, variance in variances:
        if _holds(covariance, variance):
            matrix.refuse(
                f"already holds {name} on its diagonal, which would be counted twice: "
                "give the covariance alone. If they really are separate, add them to it first"
            )


def modes_of(covariance: Matrix) -> Float[np.ndarray, "modes bins"]:
    """Independent shifts that add up to a covariance, the largest first."""
    variances, directions = np.linalg.eigh(covariance)
    # Rounding scatters the empty modes about zero, so the negative ones show how far.
    noise = max(_SMALLEST_MODE * variances[-1], -2 * variances[0])
    return (directions * np.sqrt(variances.clip(0))).T[variances > noise][::-1]


def _holds(covariance: Matrix, variance: PerBin) -> bool:
    is_used = variance > 0
    if np.count_nonzero(is_used) < 2:
        return False
    errors = np.sqrt(variance[is_used])
    relative = covariance[np.ix_(is_used, is_used)] / np.outer(errors, errors)
    if np.diag(relative).min() < 1 - _COARSE_ROUNDING:
        return False
    eigenvalues = linalg.eigvalsh(relative)
    bins = len(relative)
    if _are_ones(np.diag(relative)):
        # One fully correlated error, such as a normalisation, may equal any other.
        is_fully_correlated = abs(relative).min() > 1 - 2 * _COARSE_ROUNDING
        return not (is_fully_correlated and eigenvalues[0] < _SMALLEST_MODE)
    # Over systematics of low rank, the variance is all that is left in the other directions.
    if (abs(eigenvalues[: max(bins // 4, 2)] - 1) < _FINE_ROUNDING).all():
        return True
    near_one = eigenvalues[eigenvalues < 1 + _COARSE_ROUNDING]
    return len(near_one) >= max(bins // 2, 3) and _are_ones(near_one)


def _are_ones(ratios: PerBin) -> bool:
    """Whether only rounding parts them from 1. It scatters them, where a real difference shifts."""
    misses = ratios - 1
    is_centred = abs(misses.mean()) < max(_FINE_ROUNDING, misses.std())
    return bool(is_centred and abs(misses).max() < _COARSE_ROUNDING)


def _symmetrised(matrix: Values, bins: int) -> Matrix:
    if (array := matrix.array).shape != (bins, bins):
        shape = " x ".join(map(str, array.shape)) or "a single number"
        matrix.refuse(f"is {shape}, but {bins} bins need {bins} x {bins}")
    matrix.require(
        (array >= 0) | ~np.eye(bins, dtype=bool), "is a variance, and cannot be negative"
    )
    errors = np.sqrt(np.diag(array))
    if (differs := abs(array - array.T) > _LARGEST_ASYMMETRY * np.outer(errors, errors)).any():
        i, j = np.argwhere(differs)[0].tolist()
        raise InputError(
            f"the matrix is not symmetric: {matrix.place(i, j)} is {array[i, j]:g}, "
            f"but {matrix.place(j, i)} is {array[j, i]:g}"
        )
    return (array + array.T) / 2


def _lowest_eigenvalue(array: Matrix, variances: PerBin) -> float:
    """In units of these variances, so that bins of very different sizes hide nothing."""
    errors = np.sqrt(np.where(variances > 0, variances, variances.max() or 1))
    return linalg.eigvalsh(array / np.outer(errors, errors), subset_by_index=(0, 0))[0]


def _refuse_as_indefinite(matrix: Values, array: Matrix) -> None:
    (eigenvalue,) = linalg.eigvalsh(array, subset_by_index=(0, 0))
    matrix.refuse(f"is not positive definite: its lowest eigenvalue is {eigenvalue:.3g}")
