"""Experiments that are known only by a table of chi2. They have no bins, and no pseudodata."""

from typing import Any, NoReturn

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import Measurement, Prediction, Source
from jaxsterile.experiments.model import Bins, Scalar
from jaxsterile.oscillation import Channel, Space, Sterile

_ROUNDING = 1e-3  # Of a step of the lattice.


class Map(Prediction):
    """chi2 on an even lattice in log10 dm2 and log10 of one amplitude, interpolated linearly.

    Below the smallest amplitude it runs straight to `null_chi2`. Beyond its dm2 it is NaN.
    """

    name: str = eqx.field(static=True)
    channel: Channel = eqx.field(static=True)
    log10_dm2: tuple[float, float] = eqx.field(static=True)
    """The first node and the last. The amplitudes end at 1."""
    lowest_log10_amplitude: float = eqx.field(static=True)
    values: Float[np.ndarray, "dm2 amplitude"]
    null_chi2: float = eqx.field(static=True)
    same_events_as: str = eqx.field(static=True, default="")

    def __call__(self, point: Sterile) -> Float[Array, " 0"]:
        return jnp.zeros(0)

    @property
    def space(self) -> Space:
        return Space((self.channel,))

    def chi2(self, dm2: Any, mixings: Any) -> Scalar:
        """The table's value. `mixings` is a point, or its rotations."""
        amplitude = getattr(mixings, f"sin2_2theta_{self.channel}")
        if self.channel == "mumu":  # Beyond maximal mixing the map does not simply repeat.
            amplitude = jnp.where(mixings.umu4**2 < 0.5, amplitude, 1.0)
        lowest, (low, high) = 10**self.lowest_log10_amplitude, self.log10_dm2
        up = 1 - jnp.log10(jnp.maximum(amplitude, lowest)) / self.lowest_log10_amplitude
        along = (jnp.log10(dm2) - low) / (high - low)
        last = np.array(self.values.shape) - 1
        place = jnp.stack([along, up]) * last
        row, column = corner = jnp.clip(jnp.floor(place).astype(int), 0, last - 1)
        (t, v), values = place - corner, jnp.asarray(self.values)
        near, far = (
            values[r, column] * (1 - v) + values[r, column + 1] * v for r in (row, row + 1)
        )
        change = (near * (1 - t) + far * t - self.null_chi2) * jnp.minimum(amplitude / lowest, 1)
        return jnp.where(abs(t - 0.5) <= 0.5 + _ROUNDING, self.null_chi2 + change, jnp.nan)

    def measurement(self, source: Source) -> Measurement:
        """The map as a part of an experiment."""
        return Measurement(source, (), np.zeros(0), np.zeros((0, 0)), self)


class MapBlock(eqx.Module):
    """A fixed term of the likelihood."""

    bins: Int[np.ndarray, " 0"]
    table: Map
    pull_names: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def degrees_of_freedom(self) -> int:
        """None."""
        return 0

    @property
    def random_numbers(self) -> int:
        """None."""
        return 0

    def expected(self, point: Sterile) -> Bins:
        """No bins."""
        return self.table(point)

    def fitted(self, point: Sterile, x: Bins) -> Bins:
        """No bins."""
        return self.table(point)

    def realise(self, point: Sterile, normals: Array) -> NoReturn:
        """Refuse."""
        refuse_to_simulate(self.table)

    def chi2(self, point: Sterile, x: Bins) -> Scalar:
        """The table's value, which is 0 at its own best fit."""
        return self.table.chi2(point.dm2, point)

    def misfit(self, point: Sterile, x: Bins) -> Scalar:
        """None that is known: the table has only differences of chi2."""
        return jnp.zeros(())

    def log_likelihood(self, point: Sterile, x: Bins) -> Scalar:
        """Up to a constant, which cancels in posteriors and Bayes factors."""
        return -self.chi2(point, x) / 2


def refuse_to_simulate(table: Map) -> NoReturn:
    """Say why there can be no trials and no training."""
    other = f"use {table.same_events_as} instead" if table.same_events_as else "leave it out"
    raise InputError(
        f"{table.name} is a likelihood map, with no spectrum to simulate, so trials and training "
        f"cannot use it: {other}, or ask for a best fit, a scan or a posterior"
    )
