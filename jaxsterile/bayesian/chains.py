"""What a sampler returns, and whether it can be believed.

The diagnostics are BlackJAX's, after Vehtari et al., "Rank-normalization, folding, and
localization: an improved R-hat for assessing convergence of MCMC".
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from blackjax.diagnostics import ess_bulk, ess_tail, rhat
from jaxtyping import Array, Float

from jaxsterile.runs.compiling import jit_for_one_run

_LARGEST_R_HAT = 1.01
_LARGEST_DIVERGENT_SHARE = 0.01
_FEWEST_EFFECTIVE = 400  # Of every parameter, in the bulk and in the tails.
_GROWTH_BETWEEN_CHECKS = 1.25


class Chains(NamedTuple):
    """Draws of the leading parameters and then of any others, and the moves behind them."""

    draws: dict[str, Float[np.ndarray, "chains draws"]]
    divergences: int
    moves: int
    leading: int = 2
    """How many parameters must reach the effective samples that were asked for."""

    def diagnostics(self) -> dict[str, float]:
        """The worst rank-normalised split R-hat, and the smallest effective sample sizes."""
        # In float32 the draws of a narrow peak would tie, and ranks above 2^24 would round.
        with jax.enable_x64(True):
            by_parameter = [_convergence(np.array(each, float)) for each in self.draws.values()]
        r_hat, bulk, tail = np.transpose(jax.device_get(by_parameter))
        return {
            "r_hat": float(r_hat.max()),
            "effective_samples": float(bulk[: self.leading].min()),
            "effective_samples_all_parameters": float(bulk.min()),
            "effective_samples_tail": float(tail.min()),
            "divergences": self.divergences,
            "nuts_moves": self.moves,
        }


def faults(diagnostics: dict[str, float], effective_samples: int) -> list[str]:
    """Every way in which a run falls short. The comparisons also fail on NaN."""
    r_hat = diagnostics["r_hat"]
    leading = diagnostics["effective_samples"]
    slowest = diagnostics["effective_samples_all_parameters"]
    tail = diagnostics["effective_samples_tail"]
    divergences = diagnostics["divergences"]
    moves = diagnostics["nuts_moves"]
    most_divergences = _LARGEST_DIVERGENT_SHARE * moves
    checks = {
        f"R-hat is {r_hat:.3f}, above {_LARGEST_R_HAT}": r_hat <= _LARGEST_R_HAT,
        f"{leading:.0f} effective samples of {effective_samples}": leading >= effective_samples,
        f"{slowest:.0f} effective samples of the slowest parameter": slowest >= _FEWEST_EFFECTIVE,
        f"{tail:.0f} effective samples in the slowest tail": tail >= _FEWEST_EFFECTIVE,
        f"{divergences} of {moves} NUTS moves diverged": divergences <= most_divergences,
    }
    return [fault for fault, passes in checks.items() if not passes]


def checks_after(fewest_draws: int, most_draws: int, draws_per_round: int) -> Iterator[int]:
    """The numbers of rounds after which a sampler checks its chains.

    The diagnostics compile anew for each length of chain, so the lengths grow geometrically.

    >>> list(checks_after(4000, 20_000, 800))
    [5, 7, 9, 12, 15, 19, 24, 25]
    """
    rounds = math.ceil(fewest_draws / draws_per_round)
    most_rounds = math.ceil(most_draws / draws_per_round)
    while rounds < most_rounds:
        yield rounds
        rounds = math.ceil(_GROWTH_BETWEEN_CHECKS * rounds)
    yield most_rounds


@jit_for_one_run
def _convergence(draws: Float[Array, "chains draws"]) -> tuple[Float[Array, ""], ...]:
    """R-hat, bulk ESS and tail ESS of one parameter, so that all share one compilation."""
    return rhat(draws), ess_bulk(draws), ess_tail(draws)
