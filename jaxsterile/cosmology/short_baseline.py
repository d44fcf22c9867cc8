"""What short-baseline data say of the sterile mass."""

import hashlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from jaxsterile.bayesian import posterior
from jaxsterile.cosmology.units import mass_unit_ev
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment, Source
from jaxsterile.experiments.own.reading import read_table
from jaxsterile.experiments.own.table import Column, Table
from jaxsterile.physics import DM2_RANGE_EV2
from jaxsterile.runs.checks import own_array

BOX_EV = (0.86, 1.57)
_CELLS = 2000
_CELLS_BELOW_FIT = 100  # Cosmology's ln L can change by several units there.
_LIGHTEST_FITTED_EV = DM2_RANGE_EV2[0] ** 0.5
_SIGNAL_DELTA_CHI2 = 1.0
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

    def __post_init__(self) -> None:
        edges = own_array("edges_ev", self.edges_ev)
        values = own_array("log_likelihood", self.log_likelihood)
        if values.ndim != 1 or not values.size or edges.shape != (values.size + 1,):
            raise InputError("log_likelihood needs one value for each cell between edges_ev")
        if not (np.isfinite(edges).all() and edges[0] >= 0 and (np.diff(edges) > 0).all()):
            raise InputError("edges_ev must be finite masses that rise from 0 or above")
        if not np.isfinite(values.max()):
            raise InputError("log_likelihood must be finite, or -inf in some of its cells")
        object.__setattr__(self, "edges_ev", edges)
        object.__setattr__(self, "log_likelihood", values)

    @classmethod
    def box(cls) -> Self:
        """The paper's: constant from 0.86 to 1.57 eV."""
        source = Source("box", "Short-baseline box", "assumed", _PAPER, variant="0.86 to 1.57 eV")
        return cls(np.linspace(*BOX_EV, _CELLS + 1), np.zeros(_CELLS), (source,))

    @classmethod
    def of(cls, experiment: Experiment, *, progress: bool = True) -> Self:
        """An experiment's, with m_s^2 = dm2, and its other parameters under the default prior.

        Args:
            experiment: with dm2 free.
            progress: whether to show progress bars.

        >>> import jaxsterile as js
        >>> js.cosmology.MassLikelihood.of(js.load("gallium")).edges_ev[-1]  # doctest: +SKIP
        10.0
        """
        if not isinstance(experiment, Experiment):
            raise InputError(f"expected an experiment, from jaxsterile.load, not {experiment!r}")
        if not experiment.space.dm2.is_free:
            raise InputError("a likelihood of the mass needs experiments in which dm2 is free")
        dm2_edges, density = posterior(experiment, progress=progress).marginal("dm2")
        with np.errstate(divide="ignore"):
            log_likelihood = np.log(density)
        edges = dm2_edges**0.5
        if edges[0] > _LIGHTEST_FITTED_EV * (1 + 1e-6):
            return cls(edges, log_likelihood, experiment.sources)
        # Below the usual range, where nothing oscillates, it keeps its value at the lightest mass.
        lighter = np.linspace(0, edges[0], _CELLS_BELOW_FIT, endpoint=False)
        continued = np.pad(log_likelihood, (_CELLS_BELOW_FIT, 0), "edge")
        return cls(np.r_[lighter, edges], continued, experiment.sources)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """A table with `m_s` (eV) or `dm2` (eV^2), and `likelihood` or `delta_chi2`."""
        if not isinstance(path, str | PathLike):
            raise InputError(f"expected the path of a table, not {path!r}")
        table = read_table(path)
        mass_name, at = _one_of(table, "m_s", "dm2")
        kind, column = _one_of(table, "likelihood", "delta_chi2")
        unit_ev = mass_unit_ev(mass_name, at)
        masses, values = at.values(), column.values()
        masses.require(masses.array >= 0, "cannot be negative")
        order = masses.array.argsort()
        if (
            len(order) < 2
            or len(values.array) != len(order)
            or not np.diff(masses.array[order]).all()
        ):
            masses.refuse(f"needs two or more different masses, each with its {kind}")
        m_s = unit_ev * masses.array[order] ** (0.5 if mass_name == "dm2" else 1)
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
    def delta_chi2(self) -> Float[np.ndarray, " cells"]:
        """-2 ln L of each cell, less that of the best."""
        return 2 * (self.log_likelihood.max() - self.log_likelihood)

    @property
    def has_no_signal(self) -> Bool[np.ndarray, " cells"]:
        """The cells that gain under 1 in chi2 on the lightest, which stands for no oscillation.

        A likelihood that starts above 0.1 eV says nothing of no oscillation, and marks no cell.
        """
        reaches_no_oscillation = self.edges_ev[0] <= _LIGHTEST_FITTED_EV * (1 + 1e-6)
        return reaches_no_oscillation & (self.delta_chi2 > self.delta_chi2[0] - _SIGNAL_DELTA_CHI2)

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
