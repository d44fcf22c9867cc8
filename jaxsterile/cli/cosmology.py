"""`jaxsterile cosmology`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import jaxsterile as js
from jaxsterile.cli import options
from jaxsterile.cli.output import Drawing, output_to
from jaxsterile.cosmology import MassLikelihood, data_sets
from jaxsterile.cosmology.comparison import comparison_provenance
from jaxsterile.cosmology.marginal import shipped_name
from jaxsterile.cosmology.model import cosmology_provenance
from jaxsterile.cosmology.parameters import checked_scenario
from jaxsterile.errors import InputError
from jaxsterile.runs.checks import checked_seed

_FIGURES = ("likelihood_m_eff", "likelihood_m_s", "masses", "bayes_factor", "consistency")


def command(
    data: Annotated[
        str,
        typer.Option(help=f"One of {', '.join(data_sets.DATA_SETS)}, or likelihoods joined by +."),
    ] = "current",
    sbl: Annotated[
        str, typer.Option(help="The short-baseline side: box, a table, or experiments joined by +.")
    ] = "box",
    scenario: Annotated[str, typer.Option(help="thermal, or dw for Dodelson-Widrow.")] = "thermal",
    recompute: Annotated[
        bool,
        typer.Option(
            "--recompute", help="Use the data files, not the shipped table; run NUTS too."
        ),
    ] = False,
    gallium_model: options.GalliumModel = None,
    flux_model: options.FluxModel = None,
    other_settings: options.Settings = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test a sterile neutrino of the short-baseline mass against cosmological data."""
    settings = options.chosen_settings(gallium_model, flux_model, other_settings)
    scenario = checked_scenario(scenario)
    sources = tuple(entry.source for entry in data_sets.resolve(data))
    recompute = recompute or not shipped_name(data)
    seed = checked_seed(seed)
    short_baseline = _short_baseline(sbl, settings)
    cosmology = cosmology_provenance(sources, recomputed=recompute, seed=seed)
    provenance = comparison_provenance(cosmology, short_baseline, scenario)

    def compute() -> js.cosmology.CosmologyTest:
        marginal = js.cosmology.marginal_likelihood(data, recompute=recompute)
        posterior = js.cosmology.posterior(data, seed=seed) if recompute else None
        result = js.cosmology.compare(marginal, short_baseline, scenario)
        return replace(result, provenance=provenance, posterior=posterior)

    with output_to(
        out, js.cosmology.CosmologyTest.kind, [data, sbl, scenario], provenance, overwrite, _FIGURES
    ) as output:
        result = output.result("tests", compute)
        from jaxsterile import plots

        drawings: list[Drawing] = [
            (plots.marginal_likelihood, result.marginal),
            (partial(plots.marginal_likelihood, scenario=scenario), result.marginal),
            (plots.mass_likelihoods, result),
            (plots.bayes_factor, result),
            (plots.consistency, result),
        ]
        output.write(result, dict(zip(_FIGURES, drawings, strict=True)))


def _short_baseline(name: str, settings: dict[str, str]) -> MassLikelihood:
    is_box = name.strip().lower() == "box"
    is_table = ".toml" not in name.lower() and (Path(name).suffix or Path(name).is_file())
    if is_box or is_table:
        if settings:
            raise InputError(f"{', '.join(settings)} changes only experiments: name some in --sbl")
        return MassLikelihood.box() if is_box else MassLikelihood.read(name)
    _, experiment = options.chosen_experiments([name], settings)
    return MassLikelihood.of(experiment)
