"""`jaxsterile posterior`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsterile as js
from jaxsterile.bayesian.analysis import METHODS, posterior_settings
from jaxsterile.cli import options
from jaxsterile.cli.output import Output, point_to_all_seven
from jaxsterile.experiments.limits import load_limit
from jaxsterile.experiments.provenance import Provenance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = ("regions", "regions_zoom", "marginal_dm2", "marginal_sin2_2theta_ee")
_SAMPLES = "samples.nc"


def command(
    experiments: options.Experiments = None,
    method: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(METHODS)}. [default: exact]")
    ] = None,
    estimator: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Use an estimator from 'jaxsterile train' as the method."),
    ] = None,
    prior: options.Prior = None,
    samples: Annotated[int, typer.Option(help="Effective samples to reach.")] = 4000,
    overlay: options.Overlays = None,
    gallium_model: options.GalliumModel = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compute the posterior, its credible regions, and the Bayes factor against no oscillation."""
    limits = overlay or []
    for limit in limits:
        load_limit(limit)
    if estimator is None:
        method, prior = method or "exact", prior or options.DEFAULT_PRIOR
        settings = posterior_settings(method=method, prior=prior, samples=samples, seed=seed)
        names, experiment = options.chosen_experiments(experiments, gallium_model)
        provenance = Provenance.of(experiment, None, **settings)
        compute: Callable[..., js.Posterior] = partial(js.posterior, method=method)
    else:
        trained = js.Estimator.load(estimator.expanduser())
        if method and method.lower() != trained.method:
            raise js.InputError(f"the estimator's method is {trained.method}, not {method!r}")
        names, experiment = options.chosen_experiments(
            experiments, gallium_model, trained.provenance
        )
        trained.check(experiment, prior)
        provenance = trained.posterior_provenance(experiment, True, samples, seed)
        compute = trained.posterior

    figures = [*_FIGURES]
    if any(source.is_measured for source in experiment.sources):
        figures.append("predictive_checks")
    if provenance.settings["method"] == "nuts" and any(b.pull_names for b in experiment.blocks):
        figures.append("nuisances")
    output = Output.prepare(
        out, js.Posterior.kind, names, provenance, figures, overwrite, [_SAMPLES], [estimator]
    )

    if result := output.earlier_result():
        print(f"Reusing the posterior in {output.folder}", file=sys.stderr)
    else:
        print(f"Compiling the posterior of {experiment.n_bins} bins", file=sys.stderr)
        result = compute(experiment, prior=prior, samples=samples, seed=seed)
    print(result, flush=True)
    output.write(result, result.summary(), _figures(result, limits), [result.save_samples])
    print(f"\nWrote summary.json, result.h5, {_SAMPLES} and figures to {output.folder}")
    point_to_all_seven(experiment, "train" if estimator else "posterior")


def _figures(result: js.Posterior, limits: Sequence[str]) -> Iterator["Figure"]:
    plots: Any = js.plots
    for zoom in (False, True):
        ax = plots.credible_regions(result, zoom=zoom)
        for limit in limits:
            plots.overlay_limit(limit, ax)
        yield ax.figure
    for parameter in ("dm2", "sin2_2theta_ee"):
        yield plots.marginal(result, parameter).figure
    if result.checks:
        yield plots.predictive_checks(result).figure
    if result.nuisances:
        yield plots.nuisances(result).figure
