"""Which masses carry the two tests.

The Bayes factor integrates L_cosmology(m) L_short_baseline(m) over a flat prior in the mass m, and
the consistency test takes the peak of that product. Cosmology's factor falls steeply as m
grows, while the short-baseline one levels off at light masses, where nothing oscillates. So the
product may lie far from the masses that short-baseline data favour.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from jaxsterile.cosmology.marginal import cell_quantiles
from jaxsterile.cosmology.short_baseline import MassLikelihood

Curve = Float[np.ndarray, " delta_n_eff"]


@dataclass(frozen=True, eq=False)
class CarryingMasses:
    """For each Delta N_eff. All are NaN where no mass of the short-baseline side is in reach."""

    low_ev: Curve
    """5% of the Bayes factor's integral lies below this mass."""
    median_ev: Curve
    high_ev: Curve
    """5% lies above."""
    short_baseline_delta_chi2: Curve
    """How much worse than their best the short-baseline data fit, averaged over that integral."""
    no_signal_share: Curve
    """The share of that integral from masses of `MassLikelihood.has_no_signal`."""
    shared_mass_ev: Curve
    """The mass that suits both sides best, at which the consistency test is taken."""
    short_baseline_delta_chi2_at_shared_mass: Curve

    @classmethod
    def of(
        cls, log_cosmology: Float[np.ndarray, "delta_n_eff cells"], short_baseline: MassLikelihood
    ) -> Self:
        """From cosmology's ln L in the short-baseline side's cells."""
        log_integrand = log_cosmology + short_baseline.log_posterior
        is_in_reach = np.isfinite(log_integrand).any(axis=1)
        shares = special.softmax(np.where(is_in_reach[:, None], log_integrand, 0), axis=1)
        low, median, high = np.transpose(
            [cell_quantiles(row, short_baseline.edges_ev, [0.05, 0.5, 0.95]) for row in shares]
        )
        delta_chi2 = short_baseline.delta_chi2
        shared_cell = np.argmax(log_cosmology + short_baseline.log_likelihood, axis=1)
        curves = {
            "low_ev": low,
            "median_ev": median,
            "high_ev": high,
            "short_baseline_delta_chi2": shares @ np.where(np.isinf(delta_chi2), 0, delta_chi2),
            "no_signal_share": shares[:, short_baseline.has_no_signal].sum(axis=1),
            "shared_mass_ev": short_baseline.m_s_ev[shared_cell],
            "short_baseline_delta_chi2_at_shared_mass": delta_chi2[shared_cell],
        }
        return cls(**{name: np.where(is_in_reach, x, np.nan) for name, x in curves.items()})

    @property
    def is_mostly_without_signal(self) -> Bool[np.ndarray, " delta_n_eff"]:
        """Whether masses with no short-baseline signal carry over half of the integral."""
        return self.no_signal_share > 0.5
