"""chi2 at a few amplitudes of every dm2 node, from a few matrix products.

At each node the signal traces a curve as the amplitude grows, and the curve nearly lies in a space
of a few templates.
"""

from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.search.sampler import STRONG_SIGMAS
from jaxsterile.numerics.linalg import leading_basis
from jaxsterile.runs.precision import matmul

_TEMPLATE_ERROR = 0.05  # In chi2, from cutting the templates' rank.

Vectors = Float[np.ndarray, "nodes amplitudes rank"]


class Curves(NamedTuple):
    """chi2, less that of no oscillation, is statistics . `slopes` + |s|^2."""

    slopes: Vectors
    asimov: Vectors
    """The statistics of each point's own Asimov data."""
    lengths: Float[np.ndarray, "nodes amplitudes"]
    """How far along the curve each point is, in standard deviations."""

    @classmethod
    def of(cls, signals: Vectors, asimov: Vectors, positions: int) -> Self:
        """The curves through these signals."""
        slopes = signals * np.where(np.arange(signals.shape[-1]) < positions, -2, 1)
        lengths = np.cumsum(np.sqrt(curvatures(slopes, asimov)), axis=1)
        return cls(slopes, asimov, np.pad(lengths, ((0, 0), (1, 0))))

    def at(self, columns: Int[np.ndarray, "nodes chosen"]) -> "Curves":
        """Each node's own choice of points."""
        return Curves(*(field[np.arange(len(columns))[:, None], columns] for field in self))

    def chi2(self, statistics: Vectors, positions: int) -> Float[np.ndarray, "nodes amplitudes"]:
        """At each point, for a data set of its own."""
        return (statistics * self.slopes).sum(axis=-1) + (self.asimov[..., :positions] ** 2).sum(
            axis=-1
        )


class Templates(eqx.Module):
    """At each node, chi2 less that at amplitude 0 is `offsets + loadings . project(statistics)`."""

    bases: tuple[Float[np.ndarray, "rank _"], ...]
    shapes: tuple[Float[np.ndarray, "_ nodes"], ...]
    offsets: Float[np.ndarray, "amplitudes nodes"]
    loadings: Float[np.ndarray, "templates amplitudes nodes"]

    @classmethod
    def spanning(cls, curves: Curves, positions: int, most: int) -> tuple[Self, Vectors]:
        """Up to `most` templates a node, and the slopes as they reproduce them."""
        slopes, asimov, lengths = curves.slopes.copy(), curves.asimov, curves.lengths
        on_asimov = curves.chi2(asimov, positions)
        slopes[..., positions] = 0  # The constant needs no template.

        weighted = slopes / (1 + (lengths[..., None] / STRONG_SIGMAS) ** 2)
        mixtures, sizes, directions = np.linalg.svd(weighted, full_matrices=False)
        scaled = directions * (sizes * np.abs(mixtures).max(axis=1))[..., None]
        bases = [
            leading_basis(scaled[:, k], _TEMPLATE_ERROR) for k in range(min(most, sizes.shape[1]))
        ]
        # An experiment that sees nothing still needs one template.
        bases = [basis for basis in bases if basis.size] or [np.eye(slopes.shape[-1], 1)]
        shapes = [directions[:, k] @ basis for k, basis in enumerate(bases)]
        kept = np.stack([s @ basis.T for s, basis in zip(shapes, bases, strict=True)], axis=1)
        loadings = slopes @ np.linalg.pinv(kept, rcond=1e-3)
        slopes = loadings @ kept
        # Whatever the templates leave out, each point is exact on its own Asimov data.
        offsets = on_asimov - (asimov * slopes).sum(axis=-1)
        return cls(
            tuple(np.ascontiguousarray(basis) for basis in bases),
            tuple(shape.T for shape in shapes),
            (offsets - offsets[:, :1]).T,
            (loadings - loadings[:, :1]).T,
        ), slopes

    def project(self, statistics: Float[Array, "batch rank"]) -> list[Float[Array, "batch nodes"]]:
        """Each template's overlap with each data set."""
        return [
            matmul(matmul(statistics, basis), shape)
            for basis, shape in zip(self.bases, self.shapes, strict=True)
        ]


def curvatures(slopes: Vectors, asimov: Vectors) -> Float[np.ndarray, "nodes chords"]:
    """The chi2 between neighbouring amplitudes: the mean of each on the other's Asimov data."""
    return np.maximum(-(np.diff(asimov, axis=1) * np.diff(slopes, axis=1)).sum(axis=-1) / 2, 1e-12)
