"""What short-baseline data say of the sterile mass."""

import hashlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsterile.bayesian import posterior
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, Source
from jaxsterile.experiments.own.reading import read_table
from jaxsterile.experiments.own.table import Column, Table

BOX_EV = (0.86, 1.57)
_CELLS = 2000
_PAPER = (
    'Bergstrom et al., "Statistical tests of sterile neutrinos using cosmology and '
    'short-baseline data"'
)


@dataclass(frozen=True, eq=False)
class MassLikelihood:
    """ln L in cells of the physical mass, up to a constant. It is zero beyond them."""

    edges_ev: Float[np.ndarray, " cells+1"]
    log_likelihood: Float[np.ndarray, " cells"]
    sources: tuple[Source, ...]

    @classmethod
    def box(cls) -> Self:
        """The paper's: constant from 0.86 to 1.57 eV."""
        source = Source("box", "Short-baseline box", "assumed", _PAPER, variant="0.86 to 1.57 eV")
        return cls(np.linspace(*BOX_EV, _CELLS + 1), np.zeros(_CELLS), (source,))

    @classmethod
    def of(cls, experiment: Experiment, *, progress: bool = True) -> Self:
        """An experiment's, with m_s^2 = dm2 and the mixing under its log-uniform prior."""
        dm2_edges, density = posterior(experiment, progress=progress).marginal("dm2")
        with np.errstate(divide="ignore"):
            log_likelihood = np.log(density)
        # Below the range of the fit, it keeps its lowest value.
        return cls(
            np.r_[0, dm2_edges**0.5], np.r_[log_likelihood[0], log_likelihood], experiment.sources
        )

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """A table with `m_s` (eV) or `dm2` (eV^2), and `likelihood` or `delta_chi2`."""
        table = read_table(path)
        (mass_name, at), (kind, column) = (
            _one_of(table, "m_s", "dm2"),
            _one_of(table, "likelihood", "delta_chi2"),
        )
        if at.unit.casefold().rstrip("^2\N{SUPERSCRIPT TWO}") not in ("", "ev"):
            raise InputError(f"{table.path}, column {at.heading!r}, must be in eV or eV^2")
        masses, values = at.values(), column.values()
        masses.require(masses.array >= 0, "cannot be negative")
        order = masses.array.argsort()
        if (
            len(order) < 2
            or len(values.array) != len(order)
            or not np.diff(masses.array[order]).all()
        ):
            masses.refuse(f"needs two or more different masses, each with its {kind}")
        m_s = masses.array[order] ** (0.5 if mass_name == "dm2" else 1)
        edges = np.union1d(m_s, np.linspace(m_s[0], m_s[-1], _CELLS + 1))
        between = np.interp((edges[:-1] + edges[1:]) / 2, m_s, values.array[order])
        source = Source(
            Path(path).stem, Path(path).name, "the user's", "", file=str(table.path.resolve())
        )
        if kind == "delta_chi2":
            return cls(edges, -between / 2, (source,))
        if not values.require(values.array >= 0, "cannot be negative").array.any():
            values.refuse("is zero everywhere")
        with np.errstate(divide="ignore"):
            return cls(edges, np.log(between), (source,))

    @property
    def m_s_ev(self) -> Float[np.ndarray, " cells"]:
        """The middle of each cell."""
        return (self.edges_ev[:-1] + self.edges_ev[1:]) / 2

    @property
    def log_posterior(self) -> Float[np.ndarray, " cells"]:
        """The log-probability of each cell, for a flat prior in the mass."""
        return special.log_softmax(self.log_likelihood + np.log(np.diff(self.edges_ev)))

    @property
    def fingerprint(self) -> str:
        """A hash of its values."""
        values = np.r_[self.edges_ev, self.log_likelihood].round(3).astype("<f4")
        return hashlib.sha256(values.tobytes()).hexdigest()[:16]


def _one_of(table: Table, *names: str) -> tuple[str, Column]:
    columns = [Column(block, i) for block in table.blocks for i in range(len(block.header))]
    found = [name for name in names if any(column.is_named(name) for column in columns)]
    if len(found) != 1:
        raise InputError(
            f"{table.path} needs one column named {' or '.join(names)}, but has {table.headings}"
        )
    return found[0], table.column(found[0])
