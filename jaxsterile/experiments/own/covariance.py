"""Checks of a user's covariance. Nothing is repaired: a wrong matrix is refused."""

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.values import Values

_ROUNDING = 1e-6

Matrix = Float[np.ndarray, "bins bins"]


def checked_covariance(matrix: Values, bins: int, *, may_be_singular: bool) -> Matrix:
    """A covariance. One that adds to other errors need only be positive semi-definite."""
    array = _symmetric(matrix, bins)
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
    return _positive(matrix, array, may_be_singular)


def checked_correlation(matrix: Values, bins: int) -> Matrix:
    """A correlation matrix, in fractions or in percent."""
    array = _symmetric(matrix, bins)
    unit = 100 if array[0, 0] > 50 else 1
    is_right = np.where(np.eye(bins), abs(array / unit - 1) < 1e-3, True)
    matrix.require(is_right, "lies on a correlation matrix's diagonal, and must be 1")
    return _positive(matrix, array / unit, False)


def _symmetric(matrix: Values, bins: int) -> Matrix:
    if (array := matrix.array).shape != (bins, bins):
        shape = " x ".join(map(str, array.shape)) or "a single number"
        matrix.refuse(f"is {shape}, but {bins} bins need {bins} x {bins}")
    matrix.require(
        (array >= 0) | ~np.eye(bins, dtype=bool), "is a variance, and cannot be negative"
    )
    errors = np.sqrt(np.diag(array))
    if (differs := abs(array - array.T) > _ROUNDING * np.outer(errors, errors)).any():
        i, j = np.argwhere(differs)[0].tolist()
        raise InputError(
            f"the matrix is not symmetric: {matrix.place(i, j)} is {array[i, j]:g}, "
            f"but {matrix.place(j, i)} is {array[j, i]:g}"
        )
    return array


def _positive(matrix: Values, array: Matrix, may_be_singular: bool) -> Matrix:
    # Judged as correlations, so that bins of very different sizes hide nothing.
    errors = np.sqrt(np.where(np.diag(array) > 0, np.diag(array), 1))
    (lowest,) = linalg.eigvalsh(array / np.outer(errors, errors), subset_by_index=(0, 0))
    if lowest < (-1e-9 if may_be_singular else 1e-12):
        (eigenvalue,) = linalg.eigvalsh(array, subset_by_index=(0, 0))
        matrix.refuse(f"is not positive definite: its lowest eigenvalue is {eigenvalue:.3g}")
    return array
