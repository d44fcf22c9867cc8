"""Training an estimator, in epochs that can be resumed."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.bayesian.coordinates import coordinates_of, is_dm2_with_mixings
from jaxsterile.bayesian.priors import Prior, checked_prior
from jaxsterile.bayesian.result import prior_settings
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.neural.estimator import Estimator
from jaxsterile.neural.examples import EPOCH, SUMMARIES, VALIDATION, Examples, Supply, make_summary
from jaxsterile.neural.identity import Identity
from jaxsterile.neural.inference import Engine
from jaxsterile.neural.methods import checked_method, network_class
from jaxsterile.neural.simulations import Simulations
from jaxsterile.neural.simulator import Model, Stream, data_type, model_space, templates_of
from jaxsterile.neural.stored import Arrays, filled, named_arrays
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.files import held_alone
from jaxsterile.runs.paths import checked_destination, checked_path
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result

_MOST_READINGS = 20  # Of a file, by default: more would only memorise it.
_EPOCHS_IN_VOLUME = 224
_ROUND_RATE = 0.1  # Of the peak learning rate.
_SECONDS_BETWEEN_CHECKPOINTS = 5.0


@dataclass(frozen=True, repr=False, eq=False)
class Checkpoint(Result, kind="checkpoint"):
    """Training so far: the best estimator yet, and the optimiser's own weights and moments."""

    estimator: Estimator
    weights: Arrays
    moments: Arrays

    def __str__(self) -> str:
        return f"Checkpoint of\n{self.estimator}"


def training_settings(
    model: Model,
    method: str,
    *,
    prior: Prior | str,
    summary: str | None,
    simulations: Simulations | None,
    epochs: int | None,
    rounds: int,
    width: int,
    seed: int,
) -> dict[str, Any]:
    """The settings of `train`, checked, with their defaults filled in."""
    method = checked_method(method)
    prior = checked_prior(prior, model_space(model))
    has_templates = templates_of(model) is not None
    can_be_matched = has_templates and is_dm2_with_mixings(prior.chart)
    summary = str(summary or ("matched_filter" if can_be_matched else "plain"))
    if (summary := summary.lower().replace("-", "_")) not in SUMMARIES:
        raise InputError(f"unknown summary {summary!r}: choose from {', '.join(SUMMARIES)}")
    if summary != "plain" and not has_templates:
        raise InputError("the matched filter needs a simulator with templates")
    if summary != "plain" and not can_be_matched:
        raise InputError(
            "the matched filter needs dm2 and one or two mixings of at most 1/sqrt(2) to be all "
            "that is free, and no other mixing: use the summary 'plain'"
        )
    if len(prior.ranges) > (most := network_class(method).most_parameters):
        raise InputError(f"{method} takes at most {most} free parameters: use the method 'npe'")
    if prior.meets_unitarity:
        raise InputError(
            "a network cannot learn ranges that cross ue4^2 + umu4^2 = 1: narrow them with within"
        )
    rounds = checked_count("rounds", rounds, 0, 1000)
    if rounds and method != "npe":
        raise InputError(f"rounds need the method 'npe', not {method!r}")
    if not np.isfinite(Identity.of(model, prior).log_prior).all():
        raise InputError(
            f"a network cannot learn that the prior {prior.name!r} is zero in places: "
            "narrow its ranges instead"
        )
    usual_epochs = network_class(method).epochs
    file = None
    if len(prior.ranges) >= 3:
        usual_epochs = _EPOCHS_IN_VOLUME
    if simulations is not None:
        simulations.identity.checked(model, prior, str(simulations.path))
        if simulations.count < 2 * VALIDATION:
            raise InputError(
                f"training needs {2 * VALIDATION:,} simulations, not {simulations.count:,}"
            )
        usual_epochs = min(usual_epochs, _MOST_READINGS * simulations.count // EPOCH)
        file = {**simulations.provenance.settings, "rows": [simulations.first, simulations.count]}
    return {
        "method": method,
        "prior": prior_settings(prior),
        "summary": summary,
        "simulations": file,
        "epochs": checked_count("epochs", usual_epochs if epochs is None else epochs, 1, 10**6),
        "rounds": rounds,
        "width": checked_count("width", width, 4, 2048),
        "seed": checked_seed(seed),
    }


def train(
    model: Model,
    method: str = "npe",
    *,
    prior: Prior | str = "log_uniform",
    summary: str | None = None,
    simulations: Simulations | str | PathLike[str] | None = None,
    epochs: int | None = None,
    rounds: int = 0,
    data: ArrayLike | None = None,
    width: int = 128,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Estimator:
    """Train a neural estimator of the posterior, for any data set of one model and one prior.

    Args:
        model: an experiment or a `Simulator`, with its model and ranges.
        method: `"npe"`, `"fmpe"`, `"npse"` or `"dnre"`.
        prior: a `Prior`, or the name of one.
        summary: what the network sees. The default is `"matched_filter"` for dm2 with one or two
            mixings, if there are templates, and else `"plain"`.
        simulations: a file from `simulate`. By default simulations are made as they are needed.
        epochs: each is 16,384 simulations. The matched filter of three parameters is slow, so
            there each simulation serves four epochs. The default is the method's own.
        rounds: further epochs of SNPE-C, for `npe`.
        data: what the rounds aim at. The default is the published data.
        width: the units in a hidden layer.
        seed: that of all random numbers.
        checkpoint: a file to which training is saved as it goes. The same call resumes from it.
        progress: whether to show a progress bar.

    >>> import jaxsterile as js
    >>> js.train(js.load("danss"), "npe", epochs=20).method  # doctest: +SKIP
    'npe'
    """
    begun = time.perf_counter()
    path = None if checkpoint is None else checked_destination("checkpoint", checkpoint, "HDF5")
    if simulations is not None and not isinstance(simulations, Simulations):
        simulations = Simulations.load(checked_path("simulations", simulations))
    settings = training_settings(
        model,
        method,
        prior=prior,
        summary=summary,
        simulations=simulations,
        epochs=epochs,
        rounds=rounds,
        width=width,
        seed=seed,
    )
    prior = checked_prior(prior, model_space(model))
    blank = _blank(model, prior, settings)
    if not rounds and data is not None:
        raise InputError("data are only for rounds: an amortised estimator needs none")
    target = blank.one_data_set(data) if rounds else np.zeros(0)
    if data is not None:
        blank = _blank(model, prior, settings | {"data": target.tolist()})

    with jax.enable_x64(False), nullcontext() if path is None else held_alone(path):
        if path is not None and path.exists():
            state = _resumed(path, model, prior, blank.provenance)
        else:
            state = _fresh(blank, model, prior)
            if path is not None:
                state.save(path)
        supply = Supply(model, prior, state.estimator.engine.summary, settings["seed"], simulations)
        return _continued(state, supply, target, path, begun, progress)


def _continued(
    state: Checkpoint,
    supply: Supply,
    target: Float[np.ndarray, " bins"],
    path: Path | None,
    begun: float,
    progress: bool,
) -> Estimator:
    """Run the epochs and the rounds that a checkpoint still lacks."""
    from jaxsterile.neural import descent

    settings = state.estimator.provenance.settings
    method, epochs, rounds, seed = (settings[k] for k in ("method", "epochs", "rounds", "seed"))
    best = state.estimator
    begun -= best.train_seconds
    engine = best.engine.with_weights(filled(best.engine.weights, state.weights))
    moments = filled(descent.OPTIMISER.init(engine.weights), state.moments)
    validation = supply.validation()
    best = replace(best, largest_misfit=_largest_misfit(validation))
    done = len(best.training_loss)
    saved = time.perf_counter()
    fresh = supply.epochs(range(done, epochs))

    with progress_bar(f"Training {method}", epochs + rounds, show=progress) as advance:
        advance(done)
        for epoch in range(done, epochs + rounds):
            if epoch < epochs:
                examples = next(fresh)
                schedule = (epoch, epochs, descent.PEAK_RATE)
            else:
                if epoch == epochs:
                    engine = best.engine
                proposed = best.sample(Stream.PROPOSAL.key(seed, epoch), EPOCH // 2, target)
                examples = supply.round(epoch, coordinates_of(proposed, supply.prior.chart))
                schedule = (epoch - epochs, rounds, _ROUND_RATE * descent.PEAK_RATE)
            engine, moments, loss = descent.one_epoch(
                engine, moments, examples, [seed, epoch], *schedule
            )
            checked = float(descent.mean_loss(engine, Stream.NETWORK.key(seed), validation))
            if not np.isfinite(checked):
                raise ConvergenceError(f"the loss is {checked} after epoch {epoch + 1}")
            # Rounds trade the average data set, which validation measures, for one.
            is_best = epoch >= epochs or checked <= best.validation_loss.min(initial=np.inf)
            best = replace(
                best,
                weights=named_arrays(engine.weights) if is_best else best.weights,
                training_loss=np.append(best.training_loss, loss),
                validation_loss=np.append(best.validation_loss, checked),
                train_seconds=time.perf_counter() - begun,
            )
            is_due = time.perf_counter() - saved > _SECONDS_BETWEEN_CHECKPOINTS
            if path is not None and (is_due or epoch + 1 == epochs + rounds):
                Checkpoint(best, named_arrays(engine.weights), named_arrays(moments)).save(path)
                saved = time.perf_counter()
            advance(1)
    return best


def _blank(model: Model, prior: Prior, settings: dict[str, Any]) -> Estimator:
    templates = templates_of(model)
    observed = nothing = np.zeros(0)
    if templates and templates.has_data:
        observed = templates.own_data(None).astype(data_type(templates.units))
    identity = Identity.of(model, prior)
    provenance = replace(Provenance.of(model), settings=settings)
    return Estimator({}, {}, 0.0, nothing, nothing, 0.0, observed, identity, provenance)


def _fresh(blank: Estimator, model: Model, prior: Prior) -> Checkpoint:
    from jaxsterile.neural.descent import OPTIMISER

    settings = blank.provenance.settings
    summary = make_summary(settings["summary"], model, prior, settings["seed"])
    key = Stream.NETWORK.key(settings["seed"])
    engine = Engine.untrained(blank.method, summary, model.n_bins, settings["width"], key)
    weights, moments = map(named_arrays, (engine.weights, OPTIMISER.init(engine.weights)))
    return Checkpoint(
        replace(blank, weights=weights, tables=named_arrays(summary)), weights, moments
    )


def _resumed(path: Path, model: Model, prior: Prior, present: Provenance) -> Checkpoint:
    state = Checkpoint.load(path)
    owner = f"the checkpoint {path}"
    state.estimator.identity.checked(model, prior, owner)
    earlier = state.estimator.provenance.settings
    settings = present.settings
    if changed := [name for name in earlier | settings if earlier.get(name) != settings.get(name)]:
        raise InputError(f"{owner} was made with another {changed[0]!r}")
    # A title or a citation may have been edited since.
    provenance = replace(state.estimator.provenance, sources=present.sources)
    return replace(state, estimator=replace(state.estimator, provenance=provenance))


def _largest_misfit(validation: Examples) -> float:
    """Twice as far above the median as the worst thousandth of the validation set."""
    median, rare = np.quantile(validation.misfit, [0.5, 0.999])
    return float(2 * rare - median)
