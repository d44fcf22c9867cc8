"""Estimators side by side with the exact posterior, on the same fresh simulations."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import jax
from scipy import stats

from jaxsterile.bayesian import ExactPosterior, Prior, posterior
from jaxsterile.bayesian.mixture import MOST_PARAMETERS
from jaxsterile.bayesian.result import LEVELS
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.kernel.plan import is_one_table
from jaxsterile.neural.estimator import Estimator, UnfamiliarDataWarning
from jaxsterile.neural.scores import (
    FOLDS,
    Posteriors,
    PriorAlone,
    Scores,
    mean_and_spread,
    total_variation,
    two_sample_accuracy,
)
from jaxsterile.neural.simulations import Batch, Simulations
from jaxsterile.neural.simulator import Model, Stream, templates_of
from jaxsterile.neural.training import train
from jaxsterile.runs.checks import checked_count, checked_seed, flattened
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result

_LARGEST_GAP_NATS = 0.25
_SMALLEST_RANK_P = 1e-3
_VARIATION_DRAWS = 50_000
_TIMED_MAPS = 64
_COLUMNS = {
    "log_score": ("log-score", ".3f"),
    "gap": ("gap", ".3f"),
    "gap_error": ("+-", ".3f"),
    "map_error": ("MAP error", ".3f"),
    "rank_ks": ("rank KS", ".3f"),
    "rank_p": ("rank p", ".2g"),
    "total_variation": ("TV", ".3f"),
    "c2st": ("C2ST", ".3f"),
    "train_seconds": ("train [s]", ".0f"),
    "map_seconds": ("MAP [s]", ".2g"),
}


@dataclass(frozen=True, eq=False)
class Row:
    """One posterior's results. Those on the published data are None for a user's simulator."""

    name: str
    scores: Scores
    total_variation: float | None
    c2st: float | None
    train_seconds: float | None
    map_seconds: float


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result, kind="comparison"):
    """A row for each estimator, after `exact` and before `prior`.

    For a user's simulator no exact posterior is known. `gaussian` is then that of its templates.
    Beyond four free parameters there is neither.

    >>> js.compare(danss, [npe]).summary()["estimators"]["npe"]["gap"]  # doctest: +SKIP
    """

    rows: tuple[Row, ...]
    failures: dict[str, str]
    """Why an estimator has no row, or why NUTS gave no reference."""
    provenance: Provenance

    @property
    def scores(self) -> dict[str, Scores]:
        """The scores of every test simulation, by row."""
        return {row.name: row.scores for row in self.rows}

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "estimators": {row.name: self._figures(row) for row in self.rows},
            "failures": self.failures,
            "provenance": self.provenance.summary(),
        }

    def _figures(self, row: Row) -> dict[str, Any]:
        figures: dict[str, Any] = row.scores.summary() | {"gap": None, "gap_error": None}
        if exact := self.scores.get("exact"):
            gaps = exact.log_scores - row.scores.log_scores
            figures |= {"gap": float(gaps.mean()), "gap_error": float(stats.sem(gaps))}
        gains = row.scores.log_scores - self.scores["prior"].log_scores
        checks = {
            "no better than the prior": row.name != "exact"
            and gains.mean() <= 2 * stats.sem(gains),
            f"gap over {_LARGEST_GAP_NATS}": (figures["gap"] or 0) > _LARGEST_GAP_NATS,
            "miscalibrated": figures["rank_p"] < _SMALLEST_RANK_P,
        }
        return figures | {
            **{name: value for name, value in vars(row).items() if name in _COLUMNS},
            "coverage": {str(level): row.scores.coverage(level) for level in LEVELS},
            "folds": mean_and_spread(row.scores.folds()),
            "faults": [fault for fault, is_found in checks.items() if is_found],
        }

    def __str__(self) -> str:
        table = [["", *(title for title, _ in _COLUMNS.values()), "90% covers", ""]]
        for name, row in self.summary()["estimators"].items():
            cells = ["-" if row[k] is None else format(row[k], f) for k, (_, f) in _COLUMNS.items()]
            verdict = f"FAILS: {', '.join(row['faults'])}" if row["faults"] else ""
            table.append([name, *cells, f"{row['coverage']['0.9']:.1%}", verdict])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)][:-1]
        lines = ["  ".join([*map(str.rjust, line, widths), line[-1]]).rstrip() for line in table]
        lines += [f"{name} FAILS: {cause}" for name, cause in self.failures.items()]
        title = f"{self.provenance.settings['test_size']:,} fresh simulations"
        return "\n".join([str(self.provenance), "", title, *lines])


def comparison_provenance(
    model: Model, estimators: Sequence[Estimator], test_size: int, seed: int
) -> Provenance:
    """What `compare` would record, checked."""
    if not estimators or not all(isinstance(each, Estimator) for each in estimators):
        raise InputError("expected a list of one or more estimators")
    return Provenance.of(
        model,
        estimators=[each.record for each in estimators],
        test_size=_checked_test_size(test_size),
        seed=checked_seed(seed),
    )


def compare(
    model: Model,
    estimators: Sequence[Estimator],
    *,
    prior: Prior | str | None = None,
    test_size: int = 2000,
    on_published_data: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Score estimators of one model and one prior, beside the exact posterior.

    Args:
        model: the experiment or the `Simulator` that they were trained on.
        estimators: one or more.
        prior: it may be left out, unless it is the user's own.
        test_size: the number of fresh simulations to score on.
        on_published_data: whether to add the total variation and the two-sample test.
        seed: that of the simulations.
        progress: whether to show progress bars.

    >>> import jaxsterile as js
    >>> danss = js.load("danss")
    >>> print(js.compare(danss, [js.train(danss)]))  # doctest: +SKIP
    """
    estimators = flattened([estimators])
    provenance = comparison_provenance(model, estimators, test_size, seed)
    test_size, seed = provenance.settings["test_size"], provenance.settings["seed"]
    for estimator in estimators:
        prior = estimator.check(model, prior)
    assert isinstance(prior, Prior)

    entrants: dict[str, Posteriors] = {}
    if (templates := templates_of(model)) and len(prior.ranges) <= MOST_PARAMETERS:
        name = "exact" if templates is model else "gaussian"
        entrants[name] = ExactPosterior(templates, prior, progress=progress)
    for place, estimator in enumerate(estimators, 1):
        is_alone = [each.method for each in estimators].count(estimator.method) == 1
        entrants[estimator.method if is_alone else f"{estimator.method}_{place}"] = estimator
    entrants["prior"] = PriorAlone(prior)

    throw, rank, reference, draw = jax.random.split(Stream.TEST.key(seed), 4)
    tests = Batch.from_prior(model, prior, throw, test_size)
    timed = Batch.from_prior(model, prior, rank, _TIMED_MAPS).data  # No result of theirs is kept.
    exact = nuts = None
    failures = {}
    if (
        on_published_data
        and "exact" in entrants
        and isinstance(model, Experiment)
        and model.has_data
    ):
        exact = entrants["exact"].sample(reference, 20 * _VARIATION_DRAWS)
        # Beyond one table NUTS takes many minutes, and the quadrature's draws stand in for it.
        method = "nuts" if is_one_table(model) else "exact"
        try:
            nuts = posterior(model, method=method, prior=prior, seed=seed, progress=progress)
        except ConvergenceError:
            failures[method] = "it did not converge, so there is no two-sample test"

    def row(name: str, entrant: Posteriors) -> Row:
        variation = c2st = None
        if exact is not None:
            variation = total_variation(prior, exact, entrant.sample(draw, _VARIATION_DRAWS))
        if nuts is not None:
            c2st = two_sample_accuracy(
                nuts.draws.point, entrant.sample(draw, nuts.draws.weight.size), provenance.space
            )
        # A few honest simulations in 10,000 look unfamiliar. They are scored like the rest.
        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            scores = Scores.of(entrant, rank, tests, provenance.space)
            entrant.map(tests.data[:2])
            start = time.perf_counter()
            entrant.map(timed)
        seconds = (time.perf_counter() - start) / len(timed)
        return Row(name, scores, variation, c2st, getattr(entrant, "train_seconds", None), seconds)

    rows = []
    with progress_bar("Scoring", len(entrants), show=progress) as advance:
        for name, entrant in entrants.items():
            try:
                rows.append(row(name, entrant))
            except ConvergenceError as error:
                failures[name] = str(error)
            advance(1)
    return Comparison(tuple(rows), failures, provenance)


def cross_validate(
    model: Model,
    method: str,
    simulations: Simulations | str | PathLike[str],
    *,
    test_size: int = 2000,
    **training: Any,
) -> dict[str, dict[str, float]]:
    """Train five times on four fifths of a file, and score on up to `test_size` of the other fifth.

    It returns each score's `mean` and `std` over the folds.

    Args:
        model: the experiment or the `Simulator` of the file.
        method: an estimator's, or `"exact"` to score the exact posterior on the same folds.
        simulations: a file from `simulate`, drawn from the prior.
        test_size: the most simulations to score in each fold.
        **training: further arguments of `train`.

    >>> js.cross_validate(danss, "npe", "danss.h5", epochs=15)["log_score"]  # doctest: +SKIP
    """
    file = simulations if isinstance(simulations, Simulations) else Simulations.load(simulations)
    prior = file.identity.checked(model, training.pop("prior", None), str(file.path))
    if file.provenance.settings["grid"]:
        raise InputError("ranks need truths from the prior, so a grid cannot be cross-validated")
    size = file.count // FOLDS
    folds = []
    test_size = min(_checked_test_size(test_size), size)
    for fold in range(FOLDS):
        estimator: Posteriors
        if method == "exact" and isinstance(model, Experiment):
            estimator = ExactPosterior(model, prior, progress=training.get("progress", True))
        else:
            others = file.part((fold + 1) * size, file.count - size)
            estimator = train(model, method, prior=prior, simulations=others, **training)
        tests = file.read(fold * size, test_size)
        with warnings.catch_warnings(action="ignore", category=UnfamiliarDataWarning):
            folds.append(Scores.of(estimator, Stream.TEST.key(0, fold), tests, prior.chart))
    return mean_and_spread(folds)


def _checked_test_size(test_size: int) -> int:
    return checked_count("test size", test_size, 50, 10**6)
