"""Infer KATRIN's stand-in data from its published 95% limit, and write them to the package.

chi2(point) - chi2(null) is linear in the whitened data. This finds the smallest such data whose
own limit, 5.99 above their own best fit, lies on the curve. They are not KATRIN's measurement.

    python scripts/derive_katrin.py [--out FILE]
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from scipy import optimize

import jaxsterile as js
from jaxsterile.experiments.catalogue import katrin
from jaxsterile.experiments.limits import load_limit
from jaxsterile.frequentist.significance import wilks_critical_value
from jaxsterile.physics.points import mixing_of

FITTED_DM2_EV2 = np.geomspace(0.33, 1000, 60)
SEARCHED_DM2_EV2 = np.geomspace(0.1, 1000, 400)
TOLERANCE = 0.05  # Of the limit on |U_e4|^2.
HEADER = (
    "Derived from the published limit by scripts/derive_katrin.py. NOT KATRIN's spectrum.\n"
    "At each set point, the counts less those of no oscillation, in statistical errors."
)


def published_shares() -> np.ndarray:
    """The limit on |U_e4|^2 at each of the fitted masses."""
    curve = load_limit("katrin")
    order = curve.dm2.argsort()
    logs = np.log([curve.dm2[order], curve.sin2_2theta_ee[order]])
    return mixing_of(np.exp(np.interp(np.log(FITTED_DM2_EV2), *logs))) ** 2


def derive(run: katrin.Run = katrin.Run()) -> tuple[np.ndarray, np.ndarray]:  # noqa: B008
    """The residuals, and their limit over the published one at each of the fitted masses."""
    measurement = katrin.stand_in(np.zeros(katrin.ENTRY.bins), run)
    model = js.Experiment([measurement])
    (block,) = model.blocks

    def signals(dm2: np.ndarray) -> np.ndarray:
        """Whitened, and per unit of |U_e4|^2."""
        with jax.enable_x64(True):
            return 4 * np.asarray(jax.vmap(block.whitened)(model.expected(js.Sterile(dm2, 0.5))))

    searched, fitted = signals(SEARCHED_DM2_EV2), signals(FITTED_DM2_EV2)
    published = published_shares()

    def limits(data: np.ndarray) -> np.ndarray:
        overlap, size = searched @ data, (searched**2).sum(axis=1)
        best = np.clip(overlap / size, 0, 0.5)
        rise = wilks_critical_value(0.95) + np.min(best**2 * size - 2 * best * overlap)
        overlap, size = fitted @ data, (fitted**2).sum(axis=1)
        return (overlap + np.sqrt(np.maximum(overlap**2 + size * rise, 1e-12))) / size

    def misses(data: np.ndarray) -> np.ndarray:
        return np.r_[np.log(np.maximum(limits(data), 1e-9) / published) / TOLERANCE, data]

    data = optimize.least_squares(misses, np.zeros(fitted.shape[1]), xtol=1e-12, ftol=1e-12).x
    return block.colour @ data / np.sqrt(measurement.observed), limits(data) / published


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = Path(katrin.__file__).with_name(katrin.RESIDUALS_FILE)
    parser.add_argument("--out", type=Path, default=shipped, help="in place of the package's file")
    output = parser.parse_args().out
    residuals, ratios = derive()
    np.savetxt(output, residuals, fmt="%.4f", header=HEADER)
    rms, worst = np.sqrt(np.mean(np.log(ratios) ** 2)), abs(np.log(ratios)).max()
    print(f"Wrote {output}: {rms:.1%} rms from the published limit, and {worst:.1%} at worst")
