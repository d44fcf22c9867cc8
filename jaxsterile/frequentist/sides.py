"""Trials that fit two sides of an experiment apart and together, on the same pseudoexperiments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, combine
from jaxsterile.experiments.provenance import simulable
from jaxsterile.frequentist.trials import Campaign, Trials, trials_provenance
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.fitter import DataSets, Tested, above
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.numerics.newton import Batch
from jaxsterile.physics import Point


class SideTrials(NamedTuple):
    """The delta chi2 of the thrown point in each fit, and the parameter goodness of fit."""

    first: Trials
    second: Trials
    joint: Trials
    pg: Trials


class SideFits(NamedTuple):
    """A batch of data sets, each fitted three times: the first side, the second, and both."""

    delta_chi2: list[Batch]
    """That of the tested point."""
    points: list[Point]
    converged: Bool[Array, " batch"]

    @property
    def pg(self) -> Batch:
        """The parameter goodness of fit."""
        first, second, joint = self.delta_chi2
        # chi2 at the tested point cancels, and leaves the joint minimum less the two sides' own.
        return jnp.maximum(first + second - joint, 0)


class Sides(NamedTuple):
    """Two parts of an experiment and the whole. The lists are in that order."""

    first: Experiment
    second: Experiment
    joint: Experiment
    kernels: list[Kernel]
    bins: list[Int[np.ndarray, " _"]]

    @classmethod
    def of(cls, first: Experiment, second: Experiment, joint: Experiment) -> "Sides":
        """With their kernels, and their places in the data of the whole."""
        fitted = first, second, joint
        bins = [joint.bins_of(each.names) for each in fitted]
        return cls(*fitted, list(map(compile_kernel, fitted)), bins)

    def tested(
        self, data: Float[Array, "batch bins"], point: Point
    ) -> list[tuple[DataSets, Tested]]:
        """Each kernel's statistics of whole data sets, held against one point."""
        found = []
        for kernel, bins in zip(self.kernels, self.bins, strict=True):
            statistics = kernel.statistics(data[:, bins])
            found.append((statistics, kernel.tested(statistics, point)))
        return found

    def fit(self, thrown: list[tuple[DataSets, Tested]]) -> SideFits:
        """Fit what `tested` gives."""
        delta_chi2, points, converged = [], [], []
        for kernel, (statistics, tested) in zip(self.kernels, thrown, strict=True):
            fits = kernel.fit(statistics, tested.point)
            delta_chi2.append(above(tested.objective, fits.objective))
            points.append(fits.point)
            converged.append(fits.converged & tested.is_solved)
        return SideFits(delta_chi2, points, jnp.stack(converged).all(axis=0))


def joined(first: Experiment, second: Experiment) -> Experiment:
    """Two sides as one experiment. Sides that are not independent are refused."""
    sides = simulable(first), simulable(second)
    for left in first.measurements:
        for right in second.measurements:
            names = dict.fromkeys([left.source.name, right.source.name])
            is_copy = left.source.has_data and np.array_equal(left.observed, right.observed)
            if len(names) == 1 or is_copy:
                raise InputError(
                    f"both sides hold the data of {' and '.join(names)}: a tension needs "
                    "independent sides"
                )
    if shared := shared_pulls(first, second):
        raise InputError(
            f"both sides depend on the nuisance parameter {shared[0]!r}: a tension needs "
            "independent sides, so put its experiments on one"
        )
    return combine(*sides)


def shared_pulls(first: Experiment, second: Experiment) -> list[str]:
    """The nuisance parameters that both sides depend on."""
    left, right = (
        {name for block in side.blocks for name in block.pull_names} for side in (first, second)
    )
    return sorted(left & right)


def pg_degrees_of_freedom(first: Experiment, second: Experiment, joint: Experiment) -> int:
    """The parameters that fitting the sides apart sets free."""
    left, right, both = (len(each.space.parameters) for each in (first, second, joint))
    return left + right - both


def sides_of(joint: Experiment, first: Experiment, second: Experiment) -> list[Experiment]:
    """Both sides in the form, and within the ranges, that they have together."""
    return [joint.part(side.names) for side in (first, second)]


def side_trials(campaign: Campaign, sides: Sides, point: Point, trials: int) -> SideTrials:
    """Throw whole pseudoexperiments at a point, and fit each three times."""
    job = TrialsJob(_throw_and_fit_sides, sides, 4, point, campaign.seed)
    fitted = sides.first, sides.second, sides.joint, sides.joint
    subjects = [trials_provenance(each, trials, campaign.seed) for each in fitted]
    return SideTrials(*campaign.run("sides", job, point, trials, subjects))


def _throw_and_fit_sides(sides: Sides, block: Packets) -> Outcomes:
    def throw(point: Point, normals: Array) -> list[tuple[DataSets, Tested]]:
        data = jax.vmap(sides.joint.realise, (None, 0))(point, normals.astype(float))
        return sides.tested(data, point)

    fits = sides.fit(block.each(throw, sides.joint.random_numbers))
    return jnp.column_stack([*fits.delta_chi2, fits.pg]), fits.converged
