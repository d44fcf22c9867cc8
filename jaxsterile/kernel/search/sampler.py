"""The rough chi2 of some terms at many points, for building scans and for choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float

from jaxsterile.kernel.terms.term import Rough, Term
from jaxsterile.physics import Point, Space
from jaxsterile.runs.workers import in_chunks

STRONG_SIGMAS = 10.0
"""Beyond it, minima are far apart in chi2, and a scan's errors may grow."""

CHUNK = 512


@dataclass(frozen=True)
class Sampler:
    """It gives NumPy arrays, with no oscillation as the origin of slopes and constants."""

    terms: tuple[Term, ...]
    """On the device, at their precision."""
    space: Space
    x64: bool

    def of_each(self, points: Point) -> list[Rough]:
        """Each term's own."""
        return [
            Rough(own.slopes - null.slopes, own.constant - null.constant, own.asimov)
            for own, null in zip(self._raw(points), self._null, strict=True)
        ]

    def __call__(self, points: Point) -> Rough:
        """That of all the terms together."""
        return joined(self.of_each(points))

    @cached_property
    def _null(self) -> list[Rough]:
        return self._raw(self.space.null)

    def _raw(self, points: Point) -> list[Rough]:
        flat = points.reshape(-1)
        found = in_chunks(lambda chunk: _rough(self.terms, chunk), flat, CHUNK, x64=self.x64)
        return jax.tree.map(lambda x: x.reshape(points.shape + x.shape[1:]), found)


def joined(parts: Sequence[Rough]) -> Rough:
    """The rough chi2 of a sum of terms."""
    slopes, constants, asimov = zip(*parts, strict=True)
    return Rough(np.concatenate(slopes, -1), np.sum(constants, axis=0), np.concatenate(asimov, -1))


def separation_chi2(first: Rough, second: Rough) -> Float[np.ndarray, "..."]:
    """The chi2 between two points: the mean of each on the other's Asimov data."""
    product = np.sum((first.slopes - second.slopes) * (first.asimov - second.asimov), axis=-1)
    return np.maximum(-product / 2, 0)


@jax.jit
def _rough(terms: tuple[Term, ...], points: Point) -> list[Rough]:
    return [jax.vmap(term.rough)(points) for term in terms]
