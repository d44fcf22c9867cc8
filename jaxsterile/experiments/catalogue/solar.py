"""Solar neutrinos: a stand-in, as one normal measurement of the heavy states' share of nu_e.

With theta13 from reactors, the Sun measures the sum of |U_ei|^2 over the heavy states, whatever
their masses. The value and the error are fitted to published figures, and are no measurement.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Bins, OfHeavyStates, check_dm2_is_above
from jaxsterile.experiments.settings import Choice, Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import HeavyStates, Physics

SOURCE = Source(
    name="solar",
    title="Solar neutrinos",
    origin="derived from published figures",
    citation='Goldhagen et al., "Testing sterile neutrino mixing with present and future solar '
    'neutrino data", arXiv:2109.14898',
    caveat="Its bin is no measurement; beyond an amplitude of 0.25 it is an extrapolation.",
)

_BOUNDS = {
    # From the tensions with gallium in Table VI of Giunti et al., "Gallium anomaly: critical view
    # from the global picture of nu_e and anti-nu_e disappearance".
    "standard": (-0.036, 0.027),
    # From the 90% and 99% limits in Fig. 1 of arXiv:2111.12530, at second hand.
    "weaker": (-0.032, 0.0307),
}
SOLAR_BOUND = Choice("solar_bound", "standard", "the {} bound", tuple(_BOUNDS))

_LOWEST_DM2_EV2 = 0.01


class _HeavyShare(OfHeavyStates):
    sees = ("electron_shares",)

    def of_states(self, states: HeavyStates) -> Bins:
        return jnp.sum(states.electron_shares, keepdims=True)

    def under(self, physics: Physics) -> Self:
        check_dm2_is_above(physics, _LOWEST_DM2_EV2, "lighter states feel the Sun's matter")
        return super().under(physics)


def _build(options: Options) -> Measurement:
    share, error = _BOUNDS[options[SOLAR_BOUND]]
    return Measurement(
        source=SOURCE,
        panels=(Panel("", "", "Heavy states' share of the electron flavour", names=("Sun",)),),
        observed=np.array([share]),
        covariance=np.array([[error**2]]),
        prediction=_HeavyShare(),
    )


ENTRY = Entry(
    SOURCE,
    bins=1,
    groups=("nue", "builtin", "all"),
    position=74,
    build=_build,
    settings=(SOLAR_BOUND,),
)
