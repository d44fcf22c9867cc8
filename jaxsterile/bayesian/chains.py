"""What a sampler returns, and whether it can be believed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy import special, stats

_LARGEST_R_HAT = 1.01
_LARGEST_DIVERGENT_SHARE = 0.01
_FEWEST_EFFECTIVE_OF_OTHERS = 400


class Chains(NamedTuple):
    """Draws of the leading parameters and then of any others, and the moves behind them."""

    draws: dict[str, Float[np.ndarray, "chains draws"]]
    divergences: int
    moves: int
    leading: int = 2
    """How many parameters must reach the effective samples that were asked for."""

    def diagnostics(self) -> dict[str, float]:
        """The worst rank-normalised split R-hat, and effective sample sizes.

        As in Vehtari et al., "Rank-normalization, folding, and localization: an improved R-hat for
        assessing convergence of MCMC".
        """
        r_hat, effective = [], []
        for values in self.draws.values():
            ranked, folded = _normal_scores(values), _normal_scores(abs(values - np.median(values)))
            r_hat += [split_gelman_rubin(ranked), split_gelman_rubin(folded)]
            effective.append(effective_sample_size(ranked))
        return {
            "r_hat": float(np.max(r_hat)),
            "effective_samples": float(np.min(effective[: self.leading])),
            "effective_samples_all_parameters": float(np.min(effective)),
            "divergences": self.divergences,
            "nuts_moves": self.moves,
        }


def faults(diagnostics: dict[str, float], effective_samples: int) -> list[str]:
    """Every way in which a run falls short. The comparisons also fail on NaN."""
    r_hat, divergences = diagnostics["r_hat"], diagnostics["divergences"]
    effective, overall = (
        diagnostics["effective_samples"],
        diagnostics["effective_samples_all_parameters"],
    )
    checks = {
        f"R-hat is {r_hat:.3f}, above {_LARGEST_R_HAT}": r_hat <= _LARGEST_R_HAT,
        f"{effective:.0f} effective samples of {effective_samples}": effective >= effective_samples,
        f"{overall:.0f} effective samples of the slowest parameter": overall
        >= _FEWEST_EFFECTIVE_OF_OTHERS,
        f"{divergences} of {diagnostics['nuts_moves']} NUTS moves diverged": divergences
        <= _LARGEST_DIVERGENT_SHARE * diagnostics["nuts_moves"],
    }
    return [fault for fault, passes in checks.items() if not passes]


def _normal_scores(values: Float[np.ndarray, "chains draws"]) -> Float[np.ndarray, "chains draws"]:
    ranks = stats.rankdata(values).reshape(values.shape)
    return special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))
