"""Cutting an experiment into independent blocks, each of the simplest kind that holds it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from scipy.sparse.csgraph import connected_components

from jaxsterile.experiments.blocks.block import Block
from jaxsterile.experiments.blocks.coupled import CoupledBlock
from jaxsterile.experiments.blocks.gaussian import GaussianBlock
from jaxsterile.experiments.blocks.maps import Map, MapBlock
from jaxsterile.experiments.blocks.noise import Noise
from jaxsterile.experiments.blocks.poisson import PoissonBlock
from jaxsterile.experiments.blocks.varying import VaryingBlock
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.physics import Point

Places = Int[np.ndarray, " bins"]


def blocks_of(measurements: Sequence[Measurement], null: Point) -> tuple[Block, ...]:
    """One block for each set of measurements that pulls tie together."""
    edges = np.cumsum([0, *(len(each.observed) for each in measurements)])
    pulls = [set(each.pull_names) for each in measurements]
    shares_a_pull = np.array([[bool(first & second) for second in pulls] for first in pulls])
    count, labels = connected_components(shares_a_pull)
    blocks = []
    for label in range(count):
        members = np.flatnonzero(labels == label).tolist()
        bins = np.concatenate([np.arange(edges[i], edges[i + 1]) for i in members])
        blocks.append(_block([measurements[i] for i in members], bins, null))
    return tuple(blocks)


def _block(measurements: Sequence[Measurement], bins: Places, null: Point) -> Block:
    if isinstance(measurements[0].prediction, Map):
        return MapBlock(measurements, bins, null)
    kinds = set(map(_kind_of_noise, measurements))
    has_nonlinear_pulls = any(each.prediction.pull_names for each in measurements)
    has_varying_with_pulls = any(each.varying and each.pulls for each in measurements)
    if len(kinds) > 1 or has_nonlinear_pulls or has_varying_with_pulls:
        return CoupledBlock(measurements, bins, null, _noise)
    return _noise(measurements, bins, null)


def _noise(measurements: Sequence[Measurement], bins: Places, null: Point) -> Noise:
    return _kind_of_noise(measurements[0])(measurements, bins, null)


def _kind_of_noise(measurement: Measurement) -> type[Noise]:
    if measurement.varying is not None:
        return VaryingBlock
    return PoissonBlock if measurement.is_counted else GaussianBlock
