"""Print the table of docs/significance.md: electron disappearance, by Wilks and by trials.

python scripts/significances.py
"""

import jaxsterile as js
from jaxsterile.experiments.registry import groups

if __name__ == "__main__":
    print("| | Δχ² | Wilks p | σ | Trials p | σ | Trials' error |\n|---|---|---|---|---|---|---|")  # noqa: RUF001
    for name in [*groups()["nue"], "reactor", "nue", "builtin", "gallium"]:
        result = js.fit(js.load(name), trials=50, grid=2, progress=False)
        wilks, trials = result.best_fit.wilks, result.p_value
        error = (trials.p_high - trials.p_low) / 3.92 / trials.p
        print(
            f"| `{name}` | {result.best_fit.delta_chi2_null:.1f} | {wilks.p:.2g} | "
            f"{wilks.sigma:.2f} | {trials.p:.2g} | "
            f"{trials.sigma:.2f} | {error:.1%}, {trials.method} |",
            flush=True,
        )
