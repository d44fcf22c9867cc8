"""Trials that fit two sides of an experiment apart and together, on the same pseudoexperiments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, combine
from jaxsterile.experiments.provenance import simulable
from jaxsterile.frequentist.trials import Campaign, Trials, trials_provenance
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.fitter import DataSets, Tested
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.physics import Point


class SideTrials(NamedTuple):
    """The delta chi2 of the thrown point in each fit, and the parameter goodness of fit."""

    first: Trials
    second: Trials
    joint: Trials
    pg: Trials


class _Tables(NamedTuple):
    joint: Experiment
    kernels: list[Kernel]
    bins: list[Int[np.ndarray, " _"]]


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


def side_trials(
    campaign: Campaign,
    first: Experiment,
    second: Experiment,
    joint: Experiment,
    point: Point,
    trials: int,
) -> SideTrials:
    """Throw whole pseudoexperiments of `joint` at a point, and fit each three times."""
    fitted = first, second, joint
    kernels, bins = list(map(compile_kernel, fitted)), [joint.bins_of(e.names) for e in fitted]
    tables = _Tables(joint, kernels, bins)
    job = TrialsJob(_throw_and_fit_sides, tables, 4, point, campaign.seed)
    subjects = [trials_provenance(each, trials, campaign.seed) for each in (*fitted, joint)]
    return SideTrials(*campaign.run("sides", job, point, trials, subjects))


def _throw_and_fit_sides(tables: _Tables, block: Packets) -> Outcomes:
    def throw(point: Point, normals: Array) -> list[tuple[DataSets, Tested]]:
        data = jax.vmap(tables.joint.realise, (None, 0))(point, normals.astype(float))
        found = []
        for kernel, bins in zip(tables.kernels, tables.bins, strict=True):
            statistics = kernel.statistics(data[:, bins])
            found.append((statistics, kernel.tested(statistics, point)))
        return found

    thrown = block.each(throw, tables.joint.random_numbers)
    fits = [kernel.delta_chi2(*own) for kernel, own in zip(tables.kernels, thrown, strict=True)]
    (first, second, joint), converged = zip(*fits, strict=True)
    # chi2 at the thrown point cancels, and leaves the joint minimum less the two sides' own.
    pg = jnp.maximum(first + second - joint, 0)
    return jnp.column_stack([first, second, joint, pg]), jnp.stack(converged).all(axis=0)
