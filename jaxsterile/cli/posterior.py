"""`jaxsterile posterior`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jaxsterile as js
from jaxsterile.bayesian.analysis import METHODS, posterior_provenance
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.physics import Plane

_FILES = ("marginal_*", "predictive_checks", "nuisances", "samples.nc")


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
    physics: options.Physics = None,
    ranges: options.Ranges = None,
    gallium_model: options.GalliumModel = None,
    flux_model: options.FluxModel = None,
    other_settings: options.Settings = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compute the posterior, its credible regions, and the Bayes factor against no oscillation."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    if estimator is None:
        method = method or "exact"
        prior = prior or options.DEFAULT_PRIOR
        names, experiment = options.chosen_experiments(
            experiments, settings, physics=physics, ranges=ranges
        )
        provenance = posterior_provenance(
            experiment, method=method, prior=prior, samples=samples, seed=seed
        )
        compute: Callable[..., js.Posterior] = partial(js.posterior, method=method)
    else:
        trained = js.Estimator.load(estimator)
        if method and method.lower() != trained.method:
            raise js.InputError(f"the estimator's method is {trained.method}, not {method!r}")
        names, experiment = options.chosen_experiments(
            experiments, settings, trained.provenance, physics=physics, ranges=ranges
        )
        trained.check(experiment, prior)
        provenance = trained.posterior_provenance(experiment, None, samples, seed)
        compute = trained.posterior
    planes = options.plane_suffixes(provenance)
    files = [*(f"regions{z}{end}" for z in ("", "_zoom") for end in planes.values()), *_FILES]
    overlaid = options.overlaying(overlay, list(planes))

    with output_to(
        out, js.Posterior.kind, names, provenance, overwrite, files, [estimator]
    ) as output:
        result = output.result(
            "posterior", lambda: compute(experiment, prior=prior, samples=samples, seed=seed)
        )
        from jaxsterile import plots

        figures: dict[str, Drawing] = {}
        for plane, suffix in planes.items():
            draw = partial(plots.credible_regions, plane=plane)
            figures[f"regions{suffix}"] = (overlaid, plane, draw, result)
            figures[f"regions_zoom{suffix}"] = (overlaid, plane, partial(draw, zoom=True), result)
        for name in ("dm2", *(Plane(plane).amplitude_name for plane in planes)):
            if name in result.parameters and np.ptp(result.nodes.values_of(name)):
                figures[f"marginal_{name}"] = (plots.marginal, result, name)
        if result.checks:
            figures["predictive_checks"] = (plots.predictive_checks, result)
        if result.nuisances:
            figures["nuisances"] = (plots.nuisances, result)
        output.write(result, figures, {"samples.nc": result.save_samples})
