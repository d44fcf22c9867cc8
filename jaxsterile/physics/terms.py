"""A probability as a sum of terms, which is what can be tabulated.

    P(L, E) = (1 or 0, without oscillation) + sum of weight(point) * shape(phase, E)

with phase = 1.267 splitting(point) L / E. An experiment averages each shape once, for every
splitting. A point then costs a look-up.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from jaxsterile.numerics.splines import uniform_basis
from jaxsterile.physics.channels import Transition
from jaxsterile.physics.histograms import LOG_STEP
from jaxsterile.physics.points import Point, Value

Phases = Float[np.ndarray, " cells"]
Harmonics = tuple[np.ndarray | float, np.ndarray | float, np.ndarray | float]

_SCALE_STEP = 0.22  # In the logarithm of a scale.
_SCALE_ERROR = 1e-4  # How near such steps follow a Gaussian damping.
_SCALE_PADDING = 4  # Nodes beyond each end, in which a spline's edge effects die out.


class Shape(ABC):
    """Some functions of the phase and the energy, which are tabulated together."""

    @property
    def tolerance(self) -> float:
        """No table of their averages need come nearer than this."""
        return 0.0

    @property
    def depends_on_energy(self) -> bool:
        """Whether L/E alone is not enough."""
        return False

    @property
    def vanishes_with_the_phase(self) -> bool:
        """Whether nothing happens at the source."""
        return True

    @abstractmethod
    def cell_averages(
        self, phase_rad: Phases, energy_mev: float
    ) -> Float[np.ndarray, "functions cells"]:
        """The mean of each function over cells about these phases, `LOG_STEP` wide in the log."""

    def blend(self, scale: Value | None) -> tuple[Int[Array, ""] | int, Float[Array, " _"] | None]:
        """The first function that a term uses, and the shares of those from there. None is all."""
        return 0, None


@dataclass(frozen=True)
class SineSquared(Shape):
    """sin^2(phase): the plain oscillation."""

    def cell_averages(self, phase_rad: Phases, energy_mev: float) -> Float[np.ndarray, "1 cells"]:
        return (1 - np.cos(2 * phase_rad) * _contrast(phase_rad))[None] / 2


@dataclass(frozen=True)
class Damped(Shape):
    """mean + cosine * cos(2 phase) + sine * sin(2 phase), with factors that change slowly.

    `harmonics(phase_rad, energy_mev, scale)` gives the three factors, in NumPy. They are tabulated
    for scales from 0 to `largest_scale`: in even steps up to `knee`, and in the logarithm beyond.
    """

    harmonics: Callable[[Phases, float, Float[np.ndarray, "scales 1"]], Harmonics]
    knee: float
    largest_scale: float
    has_energy: bool = True

    @property
    def tolerance(self) -> float:
        return _SCALE_ERROR

    @property
    def depends_on_energy(self) -> bool:
        return self.has_energy

    def cell_averages(
        self, phase_rad: Phases, energy_mev: float
    ) -> Float[np.ndarray, "scales cells"]:
        last = math.ceil(math.asinh(self.largest_scale / self.knee) / _SCALE_STEP)
        nodes = np.arange(-_SCALE_PADDING, last + _SCALE_PADDING + 1)
        scales = self.knee * np.sinh(nodes[:, None] * _SCALE_STEP)
        mean, cosine, sine = self.harmonics(phase_rad, energy_mev, scales)
        waves = cosine * np.cos(2 * phase_rad) + sine * np.sin(2 * phase_rad)
        return ndimage.spline_filter1d(mean + waves * _contrast(phase_rad), order=3, axis=0)

    def blend(self, scale: Value | None) -> tuple[Int[Array, ""], Float[Array, " 4"]]:
        assert scale is not None
        within = jnp.minimum(scale, self.largest_scale)
        first, shares = uniform_basis(jnp.arcsinh(within / self.knee) / _SCALE_STEP)
        return first + _SCALE_PADDING, jnp.stack(shares)


def _dm2(point: Point) -> Value:
    return point["dm2"]


@dataclass(frozen=True)
class Term:
    """One term of a probability."""

    weight: Callable[[Transition, Point], Value]
    """One number, or one for each function of a shape that has no scale."""
    shape: Shape = SineSquared()
    splitting: Callable[[Point], Value] = _dm2
    """In eV^2."""
    scale: Callable[[Point], Value] | None = None
    """For a `Damped` shape."""

    @property
    def code(self) -> list[Callable]:
        """The functions and the class that define it."""
        harmonics = self.shape.harmonics if isinstance(self.shape, Damped) else None
        parts = self.weight, type(self.shape), harmonics, self.splitting, self.scale
        return [each for each in parts if each is not None]


def _contrast(phase_rad: Phases) -> Phases:
    """What is left of cos(2 phase) in the mean over a cell."""
    return np.sinc(phase_rad * LOG_STEP / np.pi)
