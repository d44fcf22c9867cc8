"""Experiments that are known only by a table of chi2. They have no bins, and no pseudodata."""

from collections.abc import Sequence
from typing import NoReturn, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments.blocks.block import Bins, Block, Scalar
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Prediction, check_is_three_plus_one
from jaxsterile.experiments.source import Source
from jaxsterile.physics import CannotFollowError, Channel, Physics, Point
from jaxsterile.physics.channels import AMPLITUDE_NAMES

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

    def __call__(self, point: Point) -> Float[Array, " 0"]:
        return jnp.zeros(0)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return (self.channel,)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset(
            {"dm2", "umu4" if self.channel == "mumu" else AMPLITUDE_NAMES[self.channel]}
        )

    def under(self, physics: Physics) -> Self:
        check_is_three_plus_one(physics, "it is a map of chi2 over the parameters of 3+1")
        low, high = (10**end for end in self.log10_dm2)
        dm2 = next(each for each in physics.ranges if each.name == "dm2")
        if dm2.lowest < low * (1 - 1e-9) or dm2.high > high * (1 + 1e-9):
            raise CannotFollowError(f"its map covers only dm2 from {low:g} to {high:g} eV^2")
        return self

    def chi2(self, point: Point) -> Scalar:
        """The table's value."""
        dm2 = point["dm2"]
        amplitude = point[AMPLITUDE_NAMES[self.channel]]
        if self.channel == "mumu":  # Beyond maximal mixing the map does not simply repeat.
            amplitude = jnp.where(point["umu4"] ** 2 < 0.5, amplitude, 1.0)
        lowest = 10**self.lowest_log10_amplitude
        low, high = self.log10_dm2
        up = 1 - jnp.log10(jnp.maximum(amplitude, lowest)) / self.lowest_log10_amplitude
        along = (jnp.log10(dm2) - low) / (high - low)
        last = np.array(self.values.shape) - 1
        place = jnp.stack([along, up]) * last
        row, column = corner = jnp.clip(jnp.floor(place).astype(int), 0, last - 1)
        t, v = place - corner
        values = jnp.asarray(self.values)
        near, far = (
            values[r, column] * (1 - v) + values[r, column + 1] * v for r in (row, row + 1)
        )
        change = (near * (1 - t) + far * t - self.null_chi2) * jnp.minimum(amplitude / lowest, 1)
        return jnp.where(abs(t - 0.5) <= 0.5 + _ROUNDING, self.null_chi2 + change, jnp.nan)

    def measurement(self, source: Source) -> Measurement:
        """The map as a part of an experiment."""
        twins = (self.same_events_as,) if self.same_events_as else ()
        return Measurement(source, (), np.zeros(0), np.zeros((0, 0)), self, same_events_as=twins)


class MapBlock(Block):
    """A fixed term of the likelihood."""

    table: Map

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " 0"], null: Point
    ) -> None:
        (measurement,) = measurements
        assert isinstance(measurement.prediction, Map)
        self.bins = bins
        self.names = (measurement.source.name,)
        self.pull_names = ()
        self.table = measurement.prediction

    @property
    def degrees_of_freedom(self) -> int:
        """None."""
        return 0

    @property
    def random_numbers(self) -> int:
        """None."""
        return 0

    def expected(self, point: Point) -> Bins:
        """No bins."""
        return self.table(point)

    def fitted(self, point: Point, x: Bins) -> Bins:
        """No bins."""
        return self.table(point)

    def realise(self, point: Point, normals: Array) -> NoReturn:
        """Refuse."""
        refuse_to_simulate(self.table)

    def chi2(self, point: Point, x: Bins) -> Scalar:
        """The table's value, which is 0 at its own best fit."""
        return self.table.chi2(point)

    def misfit(self, point: Point, x: Bins) -> Scalar:
        """None that is known: the table has only differences of chi2."""
        return jnp.zeros(())

    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        """Up to a constant, which cancels in posteriors and Bayes factors."""
        return -self.chi2(point, x) / 2


def refuse_to_simulate(table: Map) -> NoReturn:
    """Say why there can be no trials and no training."""
    other = f"use {table.same_events_as} instead" if table.same_events_as else "leave it out"
    raise InputError(
        f"{table.name} is a likelihood map, with no spectrum to simulate, so trials and training "
        f"cannot use it: {other}, or ask for a best fit, a scan or a posterior"
    )
