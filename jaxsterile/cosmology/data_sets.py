"""Likelihoods by name, alone or in the named data sets."""

import importlib
import itertools
import pkgutil
from collections.abc import Sequence
from functools import cache

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsterile.cosmology import catalogue
from jaxsterile.cosmology.likelihood import Entry, Likelihood
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import AT_KNOTS, Sampling, Theory
from jaxsterile.errors import InputError
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.registry import expand_names
from jaxsterile.runs.checks import flattened

Names = str | Sequence[str]
"""A name, several joined by +, or a list of them."""

_SET1 = ["plik_2015_tt", "low_ell_2015_tt", "tau_prior", "lensing_2018", "boss_dr11"]
_PLANCK_2018 = ["plik_2018", "low_ell_2018", "lensing_2018"]
DATA_SETS = {
    "set1": _SET1,
    "set2": [*_SET1, "bicep2"],
    "set3": [*_SET1, "bicep2", "hst", "sz_clusters"],
    "planck2018": [*_PLANCK_2018, "boss_dr12"],
    "current": [*_PLANCK_2018, "desi_dr2"],
}


class DataSet(Likelihood):
    """Independent likelihoods as one."""

    parts: tuple[Likelihood, ...]
    sources: tuple[Source, ...] = eqx.field(static=True)

    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]:
        return jnp.concatenate([part.residuals(theory, cosmology) for part in self.parts])


@cache
def entries() -> dict[str, Entry]:
    """Every likelihood of the catalogue, by name."""
    modules = pkgutil.iter_modules(catalogue.__path__, f"{catalogue.__name__}.")
    found = (importlib.import_module(module.name).ENTRIES for module in modules)
    return {entry.source.name: entry for entry in itertools.chain(*found)}


def resolve(*names: Names) -> list[Entry]:
    """The likelihoods that these names stand for, each once and in the catalogue's order."""
    known = DATA_SETS | {name: [name] for name in entries()}
    wanted = expand_names(flattened(names), known, "data set or likelihood")
    chosen = [entry for name, entry in entries().items() if name in wanted]
    for left, right in itertools.combinations(chosen, 2):
        if shared := set(left.measures) & set(right.measures):
            raise InputError(
                f"{left.source.name} and {right.source.name} both measure {shared.pop()}: "
                "choose one"
            )
    return chosen


def load(*names: Names, sampling: Sampling = AT_KNOTS) -> DataSet:
    """The named data sets and likelihoods, combined. Their files download on first use."""
    chosen = resolve(*names)
    for entry in chosen:
        if entry.release:
            Release.named(entry.release).fetch()
    parts = tuple(entry.build(sampling) for entry in chosen)
    return DataSet(parts, tuple(entry.source for entry in chosen))
