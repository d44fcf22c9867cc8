"""Simulations as a network learns from them: summarised, with the truth on the unit cube."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.bayesian.priors import Prior
from jaxsterile.experiments.units import rescaled
from jaxsterile.neural.matched_filter import MatchedFilter
from jaxsterile.neural.simulations import Batch, Simulations
from jaxsterile.neural.simulator import PIECE, Model, Stream, templates_of, thrown
from jaxsterile.neural.summary import Context, Plain, Summary
from jaxsterile.neural.volume_filter import VolumeFilter
from jaxsterile.physics import Space
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.workers import in_chunks, in_threads

EPOCH = 16384
VALIDATION = 4096
SUMMARIES = ("matched_filter", "plain")

_ATOMS = 10
_USES = 4
_IN_TURN = 4
_FOR_THE_SUMMARY = 65536


class Examples(NamedTuple):
    """For each simulation the truth, then any rival points, as the atoms of the SNPE-C loss."""

    context: Context
    unit: Float[Array, "count atoms parameters"]
    log_prior: Float[Array, "count atoms"]
    """The prior's density on the unit cube."""
    is_from_prior: Float[Array, " count"]
    misfit: Float[Array, " count"]


def summary_class(name: str, space: Space) -> type[Summary]:
    """The kind of summary that a name stands for."""
    return Plain if name == "plain" else _filter_class(space)


def _filter_class(space: Space) -> type[MatchedFilter] | type[VolumeFilter]:
    return VolumeFilter if len(space.free) == 3 else MatchedFilter


def make_summary(name: str, model: Model, prior: Prior, seed: int) -> Summary:
    """The summary of that name, tuned on simulations of its own."""
    key = Stream.SUMMARY.key(seed)
    bounds = prior.bounds
    if name == "plain" or (templates := templates_of(model)) is None:
        data = Batch.from_prior(model, prior, key, _FOR_THE_SUMMARY).data
        return Plain.of(bounds, rescaled(data, model.units))
    null = np.tile([bounds[0, 0], *[-np.inf] * (len(prior.ranges) - 1)], (_FOR_THE_SUMMARY, 1))
    noise = rescaled(thrown(model, key, null), model.units)
    return _filter_class(prior.chart).of(bounds, templates.rescaled, noise)


@dataclass(frozen=True)
class Supply:
    """Each epoch's examples: fresh, or from a file whose last rows are kept for validation."""

    model: Model
    prior: Prior
    summary: Summary
    seed: int
    file: Simulations | None

    def validation(self) -> Examples:
        """Examples that are never trained on."""
        if self.file is not None:
            return self._from_file(self.file, self.file.count - VALIDATION, VALIDATION)
        key = Stream.VALIDATION.key(self.seed)
        return self._prepared(Batch.from_prior(self.model, self.prior, key, VALIDATION))

    def epochs(self, numbers: range) -> Iterator[Examples]:
        """The examples of these epochs. If they are costly, a few sets take turns for a while."""
        uses = _USES if isinstance(self.summary, VolumeFilter) else 1
        turns = [n // (uses * _IN_TURN) * _IN_TURN + n % _IN_TURN for n in numbers]
        fresh = in_threads(self._set, dict.fromkeys(turns))
        kept: dict[int, Examples] = {}
        for place, turn in enumerate(turns):
            examples = kept.pop(turn) if turn in kept else next(fresh)
            if turn in turns[place + 1 : place + 1 + _IN_TURN]:
                kept[turn] = examples
            yield examples

    def _set(self, number: int) -> Examples:
        if self.file is not None:
            rows = self.file.part(0, self.file.count - VALIDATION)
            return self._from_file(rows, number * EPOCH, EPOCH)
        key = Stream.TRAINING.key(self.seed, number)
        return self._prepared(Batch.from_prior(self.model, self.prior, key, EPOCH))

    def round(self, number: int, proposed: Float[np.ndarray, "count parameters"]) -> Examples:
        """Simulations at the proposed points, topped up from the prior, each with its rivals."""
        own, others = jax.random.split(Stream.TRAINING.key(self.seed, number))
        rest = Batch.from_prior(self.model, self.prior, others, EPOCH - len(proposed))
        coordinates = np.concatenate([proposed, rest.coordinates])
        data = np.concatenate([thrown(self.model, own, proposed), rest.data])
        rivals = np.random.default_rng([self.seed, number]).integers(
            EPOCH, size=(EPOCH, _ATOMS - 1)
        )
        atoms = coordinates[np.c_[np.arange(EPOCH), rivals]]
        examples = self._prepared(Batch(atoms, data))
        return examples._replace(
            is_from_prior=jnp.where(jnp.arange(EPOCH) < len(proposed), 0.0, 1.0)
        )

    def _from_file(self, file: Simulations, start: int, count: int) -> Examples:
        coordinates, data = file.read(start, count)
        if grid := file.provenance.settings["grid"]:
            # A network would learn that only the nodes occur. Each truth is spread over its cell.
            low, high = self.prior.bounds
            node = np.rint((coordinates - low) / (high - low) * (grid - 1))
            within = np.random.default_rng([self.seed, start]).uniform(size=coordinates.shape)
            coordinates = low + (high - low) * (node + within) / grid
        return self._prepared(Batch(coordinates, data))

    def _prepared(self, batch: Batch) -> Examples:
        atoms = batch.coordinates.reshape(len(batch.data), -1, len(self.prior.ranges))
        with jax.enable_x64(False):  # The setting is per thread.
            log_prior = np.asarray(self.prior.log_prob(point_at(atoms, self.prior.chart)))
            arrays = (atoms, log_prior, rescaled(batch.data, self.model.units))
            return in_chunks(lambda chunk: _summarised(self.summary, *chunk), arrays, PIECE // 2)


@jit_for_throughput
def _summarised(summary: Summary, coordinates: Array, log_prior: Array, data: Array) -> Examples:
    def one(coordinates: Array, log_prior: Array, x: Array) -> Examples:
        reading = summary.read(x)
        unit, log_jacobian = jax.vmap(lambda at: summary.to_unit(reading.frame, at))(coordinates)
        return Examples(
            reading.context, unit, log_prior - log_jacobian, jnp.ones(()), reading.misfit
        )

    return jax.vmap(one)(coordinates, log_prior, data)
