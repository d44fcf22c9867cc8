"""A trained estimator: the one interface of every method."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, PRNGKeyArray

from jaxsterile.bayesian.description import Found, described
from jaxsterile.bayesian.exact import broadcast_against
from jaxsterile.bayesian.priors import MOST_SAMPLES, Prior, log10_of, point_at
from jaxsterile.bayesian.result import Posterior, checked_samples, stored_ranges
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.units import rescaled, restored
from jaxsterile.neural import inference
from jaxsterile.neural.examples import summary_class
from jaxsterile.neural.identity import Identity
from jaxsterile.neural.simulator import Model
from jaxsterile.neural.stored import Arrays, filled, outline_of
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.checks import checked_count, checked_key, checked_seed, own_array
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result
from jaxsterile.runs.workers import in_threads

_DATA_SETS_A_CALL, _POINTS_A_CALL = 64, 1024
_PEAKS_A_CALL = 8
_CHAINS = 4
_DENSITY_CELLS = (300, 80)

Rows = Float[np.ndarray, "data_sets bins"]


class UnfamiliarDataWarning(UserWarning):
    """The data lie far outside an estimator's simulations, so its answer cannot be trusted."""


@dataclass(frozen=True, repr=False, eq=False)
class Estimator(Result, kind="estimator"):
    """An estimate of the posterior for any data set of one model and one prior.

    `sample`, `log_prob` and `map` take one data set or a batch, as those of `ExactPosterior` do.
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
            summary: Any = filled(
                outline_of(summary_class(settings["summary"], self.provenance.chart)), self.tables
            )
            blank = inference.Engine.untrained(
                self.method, summary, self.identity.n_bins, settings["width"], jax.random.key(0)
            )
            return blank.with_weights(filled(blank.weights, self.weights))

    def check(self, model: Model, prior: Prior | str | None = None) -> Prior:
        """Refuse a model or a prior other than the estimator's own, and return its prior."""
        return self.identity.checked(model, prior, f"the {self.method} estimator")

    def is_familiar(self, data: ArrayLike | None = None) -> Bool[np.ndarray, "*batch"]:
        """Whether each data set resembles the simulations that the estimator learnt from."""
        rows, batch = self._rows(data)
        return (self._misfits(rows) <= self.largest_misfit).reshape(batch)

    def one_data_set(self, data: ArrayLike | None) -> Float[np.ndarray, " bins"]:
        """`data`, or else the published data, checked."""
        rows, batch = self._rows(data)
        if batch:
            raise InputError(f"data must be one array of {rows.shape[1]} bins, not a batch")
        return restored(rows[0].astype(float), self.identity.units)

    def log_prob(self, point: Sterile, data: ArrayLike | None = None) -> Float[np.ndarray, "..."]:
        """The normalised log-density in log10 of the parameters. Points broadcast on data."""
        rows, batch = self._familiar_rows(data)
        *fields, row = broadcast_against(point, np.arange(len(rows)).reshape(batch))
        order = np.argsort(row, axis=None, kind="stable").reshape(len(rows), -1)
        with np.errstate(divide="ignore"):
            log10 = log10_of(Sterile(*map(np.ravel, fields)), self.provenance.chart)
        low, high = np.log10(list(stored_ranges(self.identity.prior).values())).T
        within = np.clip(log10, low, high)
        values = np.empty(row.size)
        values[order] = _in_tiles(
            "Densities",
            lambda i, j: inference.log_probs(self.engine, rows[i], within[order[np.ix_(i, j)]]),
            *order.shape,
        )
        return np.where((abs(log10 - within) < 1e-6).all(1), values, -np.inf).reshape(row.shape)

    def sample(self, key: PRNGKeyArray | int, count: int, data: ArrayLike | None = None) -> Sterile:
        """`count` independent draws for each data set, along a last axis."""
        key, count = checked_key(key), checked_count("count", count, 1, MOST_SAMPLES)
        rows, batch = self._familiar_rows(data)

        def tile(i: np.ndarray, j: np.ndarray) -> jax.Array:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, j[0]), i)
            return inference.draws(self.engine, rows[i], keys, len(j))

        return point_at(
            _in_tiles("Draws", tile, len(rows), count).reshape(*batch, count, -1),
            self.provenance.chart,
        )

    def map(self, data: ArrayLike | None = None) -> Sterile:
        """The point of highest density."""
        rows, batch = self._familiar_rows(data)
        peaks = _in_tiles(
            "Searching for MAPs",
            lambda i, _: inference.peaks(self.engine, rows[i])[:, None],
            len(rows),
            most_rows=_PEAKS_A_CALL,
        )
        return point_at(peaks.reshape(*batch, -1), self.provenance.chart)

    def posterior(
        self,
        model: Model,
        data: ArrayLike | None = None,
        *,
        prior: Prior | str | None = None,
        samples: int = 4000,
        seed: int = 0,
    ) -> Posterior:
        """The whole result for one data set, as `jaxsterile.posterior` gives it."""
        prior = self.check(model, prior)
        provenance = self.posterior_provenance(model, data, samples, seed)
        samples, seed = provenance.settings["samples"], provenance.settings["seed"]
        x = self.one_data_set(data)
        rows, _ = self._familiar_rows(x)
        diagnostics = {
            "misfit": float(self._misfits(rows)[0]),
            "largest_usual_misfit": self.largest_misfit,
        }
        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            drawn = self.sample(jax.random.key(seed), -(-samples // _CHAINS) * _CHAINS, x)
            draws = log10_of(drawn, prior.chart).reshape(_CHAINS, -1, len(prior.ranges))
            found = Found(
                draws,
                np.ones(draws.shape[:-1]),
                draws,
                diagnostics,
                peak=log10_of(self.map(x), prior.chart),
            )
            return described(
                found,
                prior,
                x,
                provenance,
                experiment=model if isinstance(model, Experiment) else None,
                log_density=lambda log10: self.log_prob(point_at(log10, prior.chart), x),
                cells=_DENSITY_CELLS,
            )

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
            "provenance": asdict(self.provenance),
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
    tile: Callable[[np.ndarray, np.ndarray], Any],
    rows: int,
    columns: int = 1,
    most_rows: int = _DATA_SETS_A_CALL,
) -> np.ndarray:
    """Fill a (data sets, points) table from `tile(rows, columns)`, in few distinct shapes."""
    width = min(1 << (columns - 1).bit_length(), _POINTS_A_CALL)
    height = 1 if rows == 1 else min(most_rows, _POINTS_A_CALL // width)

    def run(corner: tuple[int, int]) -> np.ndarray:
        i = np.minimum(corner[0] + np.arange(height), rows - 1)
        j = np.minimum(corner[1] + np.arange(width), columns - 1)
        with jax.enable_x64(False):  # The setting is per thread.
            return np.asarray(tile(i, j))[: rows - corner[0], : columns - corner[1]]

    corners = list(product(range(0, rows, height), range(0, columns, width)))
    first = run(corners[0])  # Alone, so that it compiles once.
    table = np.empty((rows, columns, *first.shape[2:]))
    table[:height, :width] = first
    with progress_bar(label, len(corners) - 1, show=len(corners) > 100) as advance:
        for (i, j), values in zip(corners[1:], in_threads(run, corners[1:]), strict=True):
            table[i : i + height, j : j + width] = values
            advance(1)
    if failed := np.count_nonzero(np.isnan(table).reshape(rows * columns, -1).any(axis=1)):
        raise ConvergenceError(
            f"the network or its solver failed {failed} of {rows * columns} times"
        )
    return table
