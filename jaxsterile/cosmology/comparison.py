"""The two tests of cosmology against short-baseline data, as functions of Delta N_eff."""

from dataclasses import asdict, dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsterile.bayesian.result import JEFFREYS_SCALE
from jaxsterile.cosmology.emulator import MOST_THERMAL_MASS_EV, heaviest_ev
from jaxsterile.cosmology.marginal import MarginalLikelihood
from jaxsterile.cosmology.parameters import checked_scenario, effective_mass_ev
from jaxsterile.cosmology.sampling import CosmologyPosterior
from jaxsterile.cosmology.short_baseline import MassLikelihood
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.results import Result

THREE_SIGMA_CHI2 = 9.0

_DELTA_N_EFF = np.linspace(0, 1, 101)
_MASSES_EV = MOST_THERMAL_MASS_EV * np.linspace(0, 1, 600) ** 2
_NEGLIGIBLE_SHARE = 1e-3

Curve = Float[np.ndarray, " delta_n_eff"]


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
    def jeffreys_ranges(self) -> list[dict[str, Any]]:
        """The ranges of Delta N_eff with weak, moderate or strong evidence, in order."""
        fine = np.linspace(0, 1, 1001)
        values = np.interp(fine, self.delta_n_eff, np.maximum(self.log_bayes_factor, -1e6))

        def verdict(index: int) -> tuple[str, bool] | None:
            reached = (word for lowest, word in JEFFREYS_SCALE if abs(values[index]) >= lowest)
            return next(((word, bool(values[index] > 0)) for word in reached), None)

        runs = [(key, next(run)) for key, run in groupby(range(len(fine)), verdict)]
        return [
            {
                "evidence": key[0],
                "favours_sterile": key[1],
                "from": float(fine[a]),
                "to": float(fine[b]),
            }
            for (key, a), (_, b) in pairwise([*runs, (None, -1)])
            if key
        ]

    @property
    def inconsistent_from(self) -> float | None:
        """The Delta N_eff above which the masses disagree by more than 3 sigma throughout."""
        values = np.minimum(self.consistency_delta_chi2, 1e6)
        last = np.flatnonzero(values <= THREE_SIGMA_CHI2)[-1]
        if last + 1 == len(values):
            return None
        return float(
            np.interp(THREE_SIGMA_CHI2, values[last : last + 2], self.delta_n_eff[last : last + 2])
        )

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds. An infinite value is null."""
        curves = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return {
            "experiments": self.provenance.names,
            "scenario": self.scenario,
            "limits_95": self.marginal.limits(),
            **{
                name: [v if np.isfinite(v) else None for v in x.tolist()]
                for name, x in curves.items()
            },
            "jeffreys_ranges": self.jeffreys_ranges,
            "inconsistent_beyond_3_sigma_from": self.inconsistent_from,
            "nuts": self.posterior and self.posterior.summary(),
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        lines = [str(self.provenance), "", str(self.marginal).rpartition("\n")[-1]]
        lines += str(self.posterior).split("\n")[-2:] if self.posterior else []
        name = "thermal" if self.scenario == "thermal" else "Dodelson-Widrow"
        lines += ["", f"A {name} state of the short-baseline mass, against none"]
        lines += [f"{'Delta N_eff':>12}{'ln B':>10}{'delta chi2':>12}{'outside':>10}"]
        for i in (10, 30, 60, 100):
            lines.append(
                f"{self.delta_n_eff[i]:12.1f}{self.log_bayes_factor[i]:10.2f}"
                f"{self.consistency_delta_chi2[i]:12.2f}{self.outside_share[i]:10.1%}"
            )
        for each in self.jeffreys_ranges:
            side = "for" if each["favours_sterile"] else "against"
            lines.append(
                f"{each['evidence'].capitalize()} evidence {side}: Delta "
                f"N_eff {each['from']:.2f} to {each['to']:.2f}"
            )
        start = self.inconsistent_from
        lines.append(
            "The masses agree within 3 sigma at Delta N_eff = 1"
            if start is None
            else f"The masses disagree beyond 3 sigma from Delta N_eff = {start:.2f}"
        )
        if len(
            early := self.delta_n_eff[
                (self.consistency_delta_chi2 > THREE_SIGMA_CHI2) & (self.delta_n_eff < (start or 1))
            ]
        ):
            lines.append(f"They disagree beyond 3 sigma within {early[0]:.2f} to {early[-1]:.2f}")
        if (worst := self.outside_share.max()) > _NEGLIGIBLE_SHARE:
            first = self.delta_n_eff[self.outside_share > _NEGLIGIBLE_SHARE][0]
            lines.append(
                f"From Delta N_eff = {first:.2f}, up to "
                f"{worst:.1%} of the short-baseline posterior "
                "lies outside the emulator's region,\nwhere "
                "cosmology's likelihood is taken as zero. "
                "With its value at the edge instead, ln B at 1 is "
                f"{self.log_bayes_factor_at_edge[-1]:.1f}."
            )
        return "\n".join(lines)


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
    """Both tests, against a short-baseline likelihood (default: the paper's box)."""
    short_baseline = short_baseline or MassLikelihood.box()
    if not isinstance(marginal, MarginalLikelihood) or not isinstance(
        short_baseline, MassLikelihood
    ):
        raise InputError("expected a marginal likelihood, and a MassLikelihood")
    provenance = comparison_provenance(marginal.provenance, short_baseline, scenario)
    delta_n, own = _DELTA_N_EFF[:, None], short_baseline.log_likelihood
    m_eff = effective_mass_ev(short_baseline.m_s_ev, delta_n, scenario)
    is_outside = m_eff > heaviest_ev(delta_n)
    at_edge = marginal.at_effective_mass(np.minimum(m_eff, heaviest_ev(delta_n)), delta_n)
    highest = np.fmax(
        np.nanmax(marginal.at_mass(_MASSES_EV, delta_n, scenario), axis=1), at_edge.max(axis=1)
    )

    def tests(log_cosmology: np.ndarray) -> tuple[Curve, Curve]:
        log_bayes_factor = special.logsumexp(log_cosmology + short_baseline.log_posterior, axis=1)
        return log_bayes_factor, 2 * (highest + own.max() - (log_cosmology + own).max(axis=1))

    return CosmologyTest(
        checked_scenario(scenario),
        _DELTA_N_EFF,
        *tests(np.where(is_outside, -np.inf, at_edge)),
        is_outside @ np.exp(short_baseline.log_posterior),
        *tests(at_edge),
        marginal,
        short_baseline,
        provenance,
    )
