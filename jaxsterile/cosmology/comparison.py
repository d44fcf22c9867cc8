"""The two tests of cosmology against short-baseline data, as functions of Delta N_eff."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from jaxsterile.bayesian.result import JEFFREYS_SCALE
from jaxsterile.cosmology.carrying import CarryingMasses, Curve
from jaxsterile.cosmology.emulator import MOST_THERMAL_MASS_EV, heaviest_ev
from jaxsterile.cosmology.marginal import MarginalLikelihood
from jaxsterile.cosmology.parameters import checked_scenario, effective_mass_ev
from jaxsterile.cosmology.sampling import CosmologyPosterior
from jaxsterile.cosmology.short_baseline import MassLikelihood
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.results import Result

THREE_SIGMA_CHI2 = 9.0
SHOWN_ROWS = (10, 30, 60, 100)
"""Those of Delta N_eff = 0.1, 0.3, 0.6 and 1."""

_DELTA_N_EFF = np.linspace(0, 1, 101)
_MASSES_EV = MOST_THERMAL_MASS_EV * np.linspace(0, 1, 600) ** 2
_NEGLIGIBLE_SHARE = 1e-3
_LINE_WIDTH = 100

JeffreysRange = TypedDict(
    "JeffreysRange", {"evidence": str, "favours_sterile": bool, "from": float, "to": float}
)
"""A range of Delta N_eff with one verdict on the Jeffreys scale."""


@dataclass(frozen=True, repr=False, eq=False)
class CosmologyTest(Result, kind="cosmology"):
    """How cosmology updates the odds of a sterile state, and whether the two agree on its mass.

    Where some of the short-baseline posterior lies outside the emulator's region, cosmology's
    likelihood there is taken as zero. The two `_at_edge` curves take its value at the edge instead.
    """

    scenario: str
    delta_n_eff: Curve
    log_bayes_factor: Curve
    """Eq. 19 of the paper: positive values favour the sterile state."""
    consistency_delta_chi2: Curve
    """Eq. 20."""
    outside_share: Curve
    log_bayes_factor_at_edge: Curve
    consistency_delta_chi2_at_edge: Curve
    marginal: MarginalLikelihood
    short_baseline: MassLikelihood
    provenance: Provenance
    posterior: CosmologyPosterior | None = None
    """The cross-check by NUTS, if one was run."""

    @property
    def jeffreys_ranges(self) -> list[JeffreysRange]:
        """The ranges of Delta N_eff with weak, moderate or strong evidence, in order."""
        fine = np.linspace(0, 1, 1001)
        values = np.interp(fine, self.delta_n_eff, np.maximum(self.log_bayes_factor, -1e6))
        ranges: list[JeffreysRange] = []
        start = 0
        for verdict, run in groupby(values, _jeffreys_verdict):
            stop = min(start + len(list(run)), len(fine) - 1)
            if verdict is not None:
                evidence, favours_sterile = verdict
                ranges.append(
                    {
                        "evidence": evidence,
                        "favours_sterile": favours_sterile,
                        "from": float(fine[start]),
                        "to": float(fine[stop]),
                    }
                )
            start = stop
        return ranges

    @property
    def inconsistent_from(self) -> float | None:
        """The Delta N_eff above which the masses disagree by more than 3 sigma throughout."""
        values = np.minimum(self.consistency_delta_chi2, 1e6)
        last = np.flatnonzero(values <= THREE_SIGMA_CHI2)[-1]
        if last + 1 == len(values):
            return None
        crossing = slice(last, last + 2)
        return float(np.interp(THREE_SIGMA_CHI2, values[crossing], self.delta_n_eff[crossing]))

    @cached_property
    def carrying_masses(self) -> CarryingMasses:
        """The masses from which the two tests get their answers."""
        at_edge, is_outside = _cosmology_in_cells(
            self.marginal, self.short_baseline, self.delta_n_eff, self.scenario
        )
        return CarryingMasses.of(np.where(is_outside, -np.inf, at_edge), self.short_baseline)

    @property
    def no_signal_ranges(self) -> list[dict[str, float]]:
        """The ranges of Delta N_eff in which masses without a signal carry most of the integral."""
        is_mostly = self.carrying_masses.is_mostly_without_signal
        runs = (list(run) for key, run in groupby(range(len(is_mostly)), is_mostly.item) if key)
        return [
            {"from": float(self.delta_n_eff[rows[0]]), "to": float(self.delta_n_eff[rows[-1]])}
            for rows in runs
        ]

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds. An infinite value is null."""
        return {
            "experiments": self.provenance.names,
            "scenario": self.scenario,
            "limits_95": self.marginal.limits(),
            **_listed_curves(self),
            "carrying_masses": _listed_curves(self.carrying_masses),
            "no_signal_ranges": self.no_signal_ranges,
            "jeffreys_ranges": self.jeffreys_ranges,
            "inconsistent_beyond_3_sigma_from": self.inconsistent_from,
            "nuts": self.posterior and self.posterior.summary(),
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        lines = [
            str(self.provenance),
            "",
            *self._lines_on_limits(),
            "",
            *self._table_of_tests(),
            *self._lines_on_verdicts(),
            *self._lines_on_the_edge(),
            "",
            *self._lines_on_masses(),
        ]
        return "\n".join(lines)

    def _lines_on_limits(self) -> list[str]:
        """The ends of what the marginal likelihood and any posterior print."""
        lines = str(self.marginal).splitlines()[-1:]
        if self.posterior:
            lines += str(self.posterior).splitlines()[-2:]
        return lines

    def _table_of_tests(self) -> list[str]:
        name = "thermal" if self.scenario == "thermal" else "Dodelson-Widrow"
        lines = [
            f"A {name} state of the short-baseline mass, against none",
            f"{'Delta N_eff':>12}{'ln B':>10}{'delta chi2':>12}{'outside':>10}",
        ]
        for i in SHOWN_ROWS:
            lines.append(
                f"{self.delta_n_eff[i]:12.1f}{self.log_bayes_factor[i]:10.2f}"
                f"{self.consistency_delta_chi2[i]:12.2f}{self.outside_share[i]:10.1%}"
            )
        return lines

    def _lines_on_verdicts(self) -> list[str]:
        lines = []
        for each in self.jeffreys_ranges:
            side = "for" if each["favours_sterile"] else "against"
            lines.append(
                f"{each['evidence'].capitalize()} evidence {side}: "
                f"Delta N_eff {each['from']:.2f} to {each['to']:.2f}"
            )
        start = self.inconsistent_from
        if start is None:
            lines.append("The masses agree within 3 sigma at Delta N_eff = 1")
        else:
            lines.append(f"The masses disagree beyond 3 sigma from Delta N_eff = {start:.2f}")
        disagrees = self.consistency_delta_chi2 > THREE_SIGMA_CHI2
        early = self.delta_n_eff[disagrees & (self.delta_n_eff < (start or 1))]
        if early.size:
            lines.append(f"They disagree beyond 3 sigma within {early[0]:.2f} to {early[-1]:.2f}")
        return lines

    def _lines_on_the_edge(self) -> list[str]:
        affected = self.delta_n_eff[self.outside_share > _NEGLIGIBLE_SHARE]
        if not affected.size:
            return []
        return [
            f"From Delta N_eff = {affected[0]:.2f}, up to {self.outside_share.max():.1%} of the "
            "short-baseline posterior lies outside the emulator's region,",
            "where cosmology's likelihood is taken as zero. With its value at the edge instead, "
            f"ln B at 1 is {self.log_bayes_factor_at_edge[-1]:.1f}.",
        ]

    def _lines_on_masses(self) -> list[str]:
        masses = self.carrying_masses
        lines = [
            "The masses that carry the tests, and their short-baseline (SBL) chi2 above its best",
            f"{'':12}{'90% of the Bayes factor':>35}{'Consistency test':>26}",
            f"{'Delta N_eff':>12}{'m_s [eV]':>19}{'SBL delta chi2':>16}"
            f"{'m_s [eV]':>10}{'SBL delta chi2':>16}",
        ]
        for i in SHOWN_ROWS:
            row = f"{self.delta_n_eff[i]:12.1f}"
            if np.isnan(masses.low_ev[i]):
                lines.append(f"{row}   all are outside the emulator's region")
                continue
            interval = f"{masses.low_ev[i]:.2f} to {masses.high_ev[i]:.2f}"
            lines.append(
                f"{row}{interval:>19}{masses.short_baseline_delta_chi2[i]:16.1f}"
                f"{masses.shared_mass_ev[i]:10.2f}"
                f"{masses.short_baseline_delta_chi2_at_shared_mass[i]:16.1f}"
            )
        if ranges := [f"{each['from']:.2f} to {each['to']:.2f}" for each in self.no_signal_ranges]:
            lines += textwrap.wrap(
                f"For Delta N_eff {' and '.join(ranges)}, the answer comes mostly from masses at "
                "which the short-baseline side has no signal: it fits them no better than its "
                "lightest mass, which stands for no oscillation "
                f"(delta chi2 {self.short_baseline.delta_chi2[0]:.1f}). There the tests are not "
                "about a state that explains a short-baseline signal.",
                _LINE_WIDTH,
            )
        return lines


def _jeffreys_verdict(log_bayes_factor: float) -> tuple[str, bool] | None:
    """The strength of any evidence, and whether it favours the sterile state."""
    for lowest, strength in JEFFREYS_SCALE:
        if abs(log_bayes_factor) >= lowest:
            return strength, bool(log_bayes_factor > 0)
    return None


def _listed_curves(record: CosmologyTest | CarryingMasses) -> dict[str, list[float | None]]:
    """A record's arrays as JSON can hold them."""
    return {
        name: [value if np.isfinite(value) else None for value in curve.tolist()]
        for name, curve in vars(record).items()
        if isinstance(curve, np.ndarray)
    }


def _cosmology_in_cells(
    marginal: MarginalLikelihood, short_baseline: MassLikelihood, delta_n_eff: Curve, scenario: str
) -> tuple[Float[np.ndarray, "delta_n_eff cells"], Bool[np.ndarray, "delta_n_eff cells"]]:
    """Cosmology's ln L, held at the edge of the emulator's region, and which cells lie beyond."""
    delta_n = delta_n_eff[:, None]
    m_eff = effective_mass_ev(short_baseline.m_s_ev, delta_n, scenario)
    heaviest = heaviest_ev(delta_n)
    at_edge = marginal.at_effective_mass(np.minimum(m_eff, heaviest), delta_n)
    return at_edge, np.greater(m_eff, heaviest)


def comparison_provenance(
    cosmology: Provenance, short_baseline: MassLikelihood, scenario: str
) -> Provenance:
    """What `compare` records."""
    settings = {
        "scenario": checked_scenario(scenario),
        "short_baseline": short_baseline.fingerprint,
    }
    sources = cosmology.sources + short_baseline.sources
    return replace(cosmology, sources=sources, settings=cosmology.settings | settings)


def compare(
    marginal: MarginalLikelihood,
    short_baseline: MassLikelihood | None = None,
    scenario: str = "thermal",
) -> CosmologyTest:
    """Test a state of the short-baseline mass against cosmology, for Delta N_eff from 0 to 1.

    One test is the Bayes factor by which cosmology updates the odds of the state. The other is the
    delta chi2 that it costs the two sides to share one mass.

    Args:
        marginal: cosmology's side, from `marginal_likelihood`.
        short_baseline: the other side. Default: the paper's box, from 0.86 to 1.57 eV.
        scenario: `"thermal"`, with m_eff = m_s Delta N_eff^(3/4), or `"dw"` for Dodelson-Widrow,
            with m_eff = m_s Delta N_eff.

    >>> import jaxsterile as js
    >>> test = js.cosmology.compare(js.cosmology.marginal_likelihood("current"))
    >>> last = test.jeffreys_ranges[-1]
    >>> last["evidence"], last["favours_sterile"], last["to"]
    ('strong', False, 1.0)
    """
    if not isinstance(marginal, MarginalLikelihood):
        raise InputError(
            f"marginal must come from marginal_likelihood(), not be a {type(marginal).__name__}"
        )
    if short_baseline is None:
        short_baseline = MassLikelihood.box()
    if not isinstance(short_baseline, MassLikelihood):
        raise InputError(
            "short_baseline must be MassLikelihood.of(experiment), MassLikelihood.read(path) or "
            f"MassLikelihood.box(), not {short_baseline!r}"
        )
    provenance = comparison_provenance(marginal.provenance, short_baseline, scenario)
    at_edge, is_outside = _cosmology_in_cells(marginal, short_baseline, _DELTA_N_EFF, scenario)
    zero_outside = np.where(is_outside, -np.inf, at_edge)
    at_every_mass = marginal.at_mass(_MASSES_EV, _DELTA_N_EFF[:, None], scenario)
    cosmology_peak = np.fmax(np.nanmax(at_every_mass, axis=1), at_edge.max(axis=1))
    separate_peaks = cosmology_peak + short_baseline.log_likelihood.max()

    def log_bayes_factor(log_cosmology: Float[np.ndarray, "delta_n_eff cells"]) -> Curve:
        return special.logsumexp(log_cosmology + short_baseline.log_posterior, axis=1)

    def delta_chi2(log_cosmology: Float[np.ndarray, "delta_n_eff cells"]) -> Curve:
        joint_peak = (log_cosmology + short_baseline.log_likelihood).max(axis=1)
        return 2 * (separate_peaks - joint_peak)

    return CosmologyTest(
        scenario=checked_scenario(scenario),
        delta_n_eff=_DELTA_N_EFF,
        log_bayes_factor=log_bayes_factor(zero_outside),
        consistency_delta_chi2=delta_chi2(zero_outside),
        outside_share=is_outside @ np.exp(short_baseline.log_posterior),
        log_bayes_factor_at_edge=log_bayes_factor(at_edge),
        consistency_delta_chi2_at_edge=delta_chi2(at_edge),
        marginal=marginal,
        short_baseline=short_baseline,
        provenance=provenance,
    )
