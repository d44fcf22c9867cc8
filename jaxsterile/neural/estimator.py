"""A trained estimator: the one interface of every method."""

import hashlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, PRNGKeyArray

from jaxsterile.bayesian.coordinates import coordinates_of, point_at
from jaxsterile.bayesian.description import (
    CHAINS,
    Found,
    densities_of_draws,
    described,
    evaluated,
    histograms,
)
from jaxsterile.bayesian.exact import broadcast_against
from jaxsterile.bayesian.priors import MOST_SAMPLES, Prior, bounds_of
from jaxsterile.bayesian.result import (
    Posterior,
    checked_samples,
    is_one_plane,
    middles_of,
    stored_ranges,
)
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.units import rescaled, restored
from jaxsterile.neural import inference
from jaxsterile.neural.examples import summary_class
from jaxsterile.neural.identity import Identity
from jaxsterile.neural.simulator import Model
from jaxsterile.neural.stored import Arrays, filled, outline_of
from jaxsterile.physics import Point
from jaxsterile.runs.checks import checked_count, checked_key, checked_seed, own_array
from jaxsterile.runs.results import Result
from jaxsterile.runs.workers import in_chunks

_DATA_SETS_A_CALL = 64
_POINTS_A_CALL = 1024
_TILES_WITHOUT_PROGRESS = 100
_PEAKS_A_CALL = 8
_DENSITY_CELLS = (300, 80)

Rows = Float[np.ndarray, "data_sets bins"]


class UnfamiliarDataWarning(UserWarning):
    """The data lie far outside an estimator's simulations, so its answer cannot be trusted."""


@dataclass(frozen=True, repr=False, eq=False)
class Estimator(Result, kind="estimator"):
    """An estimate of the posterior for any data set of one model and one prior.

    `sample`, `log_prob` and `map` take one data set or a batch, as those of `ExactPosterior` do.
    Data are in the unit and the order of the experiment's `observed`, which is the default.

    >>> import jaxsterile as js
    >>> npe = js.train(js.load("danss"), "npe")  # doctest: +SKIP
    >>> npe.save("npe.h5")  # doctest: +SKIP
    """

    weights: Arrays
    tables: Arrays
    """The summary."""
    largest_misfit: float
    """Data beyond it are flagged as far from the simulations."""
    training_loss: Float[np.ndarray, " epochs"]
    validation_loss: Float[np.ndarray, " epochs"]
    train_seconds: float
    observed: Float[np.ndarray, " bins"]
    """The published data. It is empty for a model that has none."""
    identity: Identity
    provenance: Provenance

    @property
    def method(self) -> str:
        """The name of the method."""
        return self.provenance.settings["method"]

    @property
    def record(self) -> dict[str, Any]:
        """What other results remember of it: its settings, and a hash of its weights."""
        digest = hashlib.sha256(b"".join(self.weights[k].tobytes() for k in sorted(self.weights)))
        return {**self.provenance.settings, "weights": digest.hexdigest()[:16]}

    @cached_property
    def engine(self) -> inference.Engine:
        """The summary and the network, for use under `jit`."""
        settings = self.provenance.settings
        with jax.enable_x64(False):
            summary = filled(
                outline_of(summary_class(settings["summary"], self.provenance.space)), self.tables
            )
            blank = inference.Engine.untrained(
                self.method, summary, self.identity.n_bins, settings["width"], jax.random.key(0)
            )
            return blank.with_weights(filled(blank.weights, self.weights))

    def check(self, model: Model, prior: Prior | str | None = None) -> Prior:
        """Refuse a model or a prior other than the estimator's own, and return its prior.

        Args:
            model: an experiment or a `Simulator`.
            prior: it may be left out, unless it is the user's own.

        >>> npe.check(js.load("danss")).name  # doctest: +SKIP
        'log_uniform'
        """
        return self.identity.checked(model, prior, f"the {self.method} estimator")

    def is_familiar(self, data: ArrayLike | None = None) -> Bool[np.ndarray, "*batch"]:
        """Whether each data set resembles the simulations that the estimator learnt from.

        Args:
            data: one data set, or a batch.

        >>> bool(npe.is_familiar())  # doctest: +SKIP
        True
        """
        rows, batch = self._rows(data)
        return (self._misfits(rows) <= self.largest_misfit).reshape(batch)

    def one_data_set(self, data: ArrayLike | None) -> Float[np.ndarray, " bins"]:
        """`data`, or else the published data, checked."""
        rows, batch = self._rows(data)
        if batch:
            raise InputError(f"data must be one array of {rows.shape[1]} bins, not a batch")
        return restored(rows[0].astype(float), self.identity.units)

    def log_prob(self, point: Point, data: ArrayLike | None = None) -> Float[np.ndarray, "..."]:
        """The normalised log-density, in the coordinates of the prior.

        Args:
            point: one point, or a batch that broadcasts against that of the data.
            data: one data set, or a batch.

        >>> npe.log_prob(js.Sterile([1.0, 10.0], 0.1)).shape  # doctest: +SKIP
        (2,)
        """
        space = self.provenance.space
        rows, batch = self._familiar_rows(data)
        points, row = broadcast_against(point, np.arange(len(rows)).reshape(batch))
        if missing := [name for name in space.free_names if name not in points.names]:
            raise InputError(f"a point of the model {space.physics!r} needs {missing[0]}")
        order = np.argsort(row, axis=None, kind="stable").reshape(len(rows), -1)
        coordinates = coordinates_of(points.reshape(-1), space)
        within = np.clip(coordinates, *bounds_of(stored_ranges(self.identity.prior), space))
        values = np.empty(row.size)
        values[order] = _in_tiles(
            "Densities",
            lambda i, j: inference.log_probs(self.engine, rows[i], within[order[np.ix_(i, j)]]),
            *order.shape,
        )
        is_inside = (abs(coordinates - within) < 1e-6).all(axis=1)
        return np.where(is_inside, values, -np.inf).reshape(row.shape)

    def sample(self, key: PRNGKeyArray | int, count: int, data: ArrayLike | None = None) -> Point:
        """Independent draws for each data set, along a last axis.

        Args:
            key: a JAX random key, or a seed for one.
            count: how many for each data set.
            data: one data set, or a batch.

        >>> npe.sample(0, 1000).dm2.shape  # doctest: +SKIP
        (1000,)
        """
        key = checked_key(key)
        count = checked_count("count", count, 1, MOST_SAMPLES)
        rows, batch = self._familiar_rows(data)

        def tile(i: np.ndarray, j: np.ndarray) -> jax.Array:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, j[0]), i)
            return inference.draws(self.engine, rows[i], keys, len(j))

        return point_at(
            _in_tiles("Draws", tile, len(rows), count).reshape(*batch, count, -1),
            self.provenance.space,
        )

    def map(self, data: ArrayLike | None = None) -> Point:
        """The point of highest density, for each data set.

        Args:
            data: one data set, or a batch.

        >>> round(float(npe.map().dm2), 1)  # doctest: +SKIP
        1.3
        """
        rows, batch = self._familiar_rows(data)
        peaks = _in_tiles(
            "Searching for MAPs",
            lambda i, _: inference.peaks(self.engine, rows[i])[:, None],
            len(rows),
            most_rows=_PEAKS_A_CALL,
        )
        return point_at(peaks.reshape(*batch, -1), self.provenance.space)

    def posterior(
        self,
        model: Model,
        data: ArrayLike | None = None,
        *,
        prior: Prior | str | None = None,
        samples: int = 4000,
        seed: int = 0,
    ) -> Posterior:
        """The whole result for one data set, as `jaxsterile.posterior` gives it.

        Args:
            model: the experiment or the `Simulator` that the estimator was trained on.
            data: one data set.
            prior: it may be left out, unless it is the user's own.
            samples: the number of draws.
            seed: theirs.

        >>> print(npe.posterior(js.load("danss")))  # doctest: +SKIP
        """
        prior = self.check(model, prior)
        space = prior.chart
        provenance = self.posterior_provenance(model, data, samples, seed)
        samples, seed = provenance.settings["samples"], provenance.settings["seed"]
        x = self.one_data_set(data)
        rows, _ = self._familiar_rows(x)
        diagnostics = {
            "misfit": float(self._misfits(rows)[0]),
            "largest_usual_misfit": self.largest_misfit,
        }
        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            drawn = self.sample(jax.random.key(seed), math.ceil(samples / CHAINS) * CHAINS, x)
            draws = coordinates_of(drawn, space).reshape(CHAINS, -1, len(space.free))
            weights = np.ones(draws.shape[:-1])
            peak = coordinates_of(self.map(x), space)
            if is_one_plane(space):
                (histogram,) = histograms(prior, draws, weights, _DENSITY_CELLS)
                log_density = self.log_prob(middles_of(histogram, space), x)
                densities = [evaluated(histogram, log_density)]
            else:
                densities = densities_of_draws(prior, draws)
        found = Found(draws, weights, draws, peak, densities, diagnostics)
        experiment = model if isinstance(model, Experiment) else None
        return described(found, prior, x, provenance, experiment)

    def posterior_provenance(
        self, model: Model, data: ArrayLike | None, samples: int, seed: int
    ) -> Provenance:
        """What `posterior` would record."""
        self.one_data_set(data)
        return Provenance.of(
            model,
            data,
            method=self.method,
            prior=self.identity.prior,
            samples=checked_samples(samples),
            seed=checked_seed(seed),
            estimator=self.record,
        )

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "method": self.method,
            "train_seconds": self.train_seconds,
            "training_loss": self.training_loss.tolist(),
            "validation_loss": self.validation_loss.tolist(),
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        settings = self.provenance.settings
        return (
            f"{self.provenance}\n\n{self.method} estimator, {settings['summary']} summary, "
            f"{settings['prior']['name']} prior\n{len(self.training_loss)} epochs in "
            f"{self.train_seconds:.0f} s; lowest validation loss {self.validation_loss.min():.3f}"
        )

    def _rows(self, data: ArrayLike | None) -> tuple[Rows, tuple[int, ...]]:
        bins = self.identity.n_bins
        if data is None and not self.observed.size:
            raise InputError("this model has no observed data: pass data")
        array = own_array("data", self.observed if data is None else data)
        if array.shape[-1:] != (bins,) or not array.size:
            raise InputError(f"data must have {bins} bins, but have shape {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("data must be finite")
        rows = rescaled(array.reshape(-1, bins), self.identity.units)
        return rows.astype(np.float32), array.shape[:-1]

    def _familiar_rows(self, data: ArrayLike | None) -> tuple[Rows, tuple[int, ...]]:
        rows, batch = self._rows(data)
        if far := np.count_nonzero(self._misfits(rows) > self.largest_misfit):
            message = f"{far} of {len(rows)} data sets lie far outside the estimator's simulations"
            warnings.warn(message, UnfamiliarDataWarning, stacklevel=3)
        return rows, batch

    def _misfits(self, rows: Rows) -> Float[np.ndarray, " data_sets"]:
        def tile(i: np.ndarray, _: np.ndarray) -> np.ndarray:
            misfits = inference.misfits(self.engine.summary, rows[np.resize(i, _DATA_SETS_A_CALL)])
            return np.nan_to_num(misfits, nan=1e30)[: len(i), None]

        return _in_tiles("Checking the data", tile, len(rows))[:, 0]


def _in_tiles(
    label: str,
    tile: Callable[[np.ndarray, np.ndarray], ArrayLike],
    rows: int,
    columns: int = 1,
    most_rows: int = _DATA_SETS_A_CALL,
) -> np.ndarray:
    """Fill a (data sets, points) table from `tile(rows, columns)`, in few distinct shapes."""
    width = min(1 << (columns - 1).bit_length(), _POINTS_A_CALL)
    height = 1 if rows == 1 else min(most_rows, _POINTS_A_CALL // width)

    def run(corners: np.ndarray) -> np.ndarray:
        ((top, left),) = corners
        i = np.minimum(top + np.arange(height), rows - 1)
        j = np.minimum(left + np.arange(width), columns - 1)
        return np.asarray(tile(i, j))[None]

    corners = np.moveaxis(np.mgrid[:rows:height, :columns:width], 0, -1)
    down, across, _ = corners.shape
    shown = label if down * across > _TILES_WITHOUT_PROGRESS else None
    tiles = in_chunks(run, corners.reshape(-1, 2), 1, x64=False, progress=shown)
    table = tiles.reshape(down, across, height, width, -1).swapaxes(1, 2)
    table = table.reshape(down * height, across * width, *tiles.shape[3:])[:rows, :columns]
    if failed := np.count_nonzero(np.isnan(table).reshape(rows * columns, -1).any(axis=1)):
        raise ConvergenceError(
            f"the network or its solver failed {failed} of {rows * columns} times"
        )
    return table.astype(float)
