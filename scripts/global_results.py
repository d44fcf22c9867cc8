"""Print the tables of docs/three_parameters.md that no single command does.

python scripts/global_results.py
"""

import jaxsterile as js
from jaxsterile.frequentist import WilksPValue
from jaxsterile.frequentist.sides import pg_degrees_of_freedom, side_trials
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.runs.runner import Runner

APPEARANCE = {
    "LSND's bins": "appearance",
    "LSND's bins, no MicroBooNE": "lsnd+karmen+miniboone",
    "LSND's table": "lsnd_table+karmen+miniboone+microboone",
    "LSND's table, no MicroBooNE": "lsnd_table+karmen+miniboone",
}

if __name__ == "__main__":
    js.cache_compiled_code()
    disappearance = js.load("nue+numu")
    right = js.best_fit(disappearance)
    print(f"nue+numu: null less best {right.delta_chi2_null:.1f} at {right.place}")
    for label, names in APPEARANCE.items():
        appearance = js.load(names)
        everything = js.combine(appearance, disappearance)
        left, joint = js.best_fit(appearance), js.best_fit(everything)
        pg = joint.best.chi2 - left.best.chi2 - right.best.chi2
        freed = pg_degrees_of_freedom(appearance, disappearance, everything)
        print(
            f"{label}\n  appearance: null less best {left.delta_chi2_null:.1f} at {left.place}\n"
            f"  together: null less best {joint.delta_chi2_null:.1f} ({joint.wilks}) at "
            f"{joint.place}\n  PG {pg:.1f} for {freed} dof: {WilksPValue.of(pg, freed)}",
            flush=True,
        )
        if names == "lsnd+karmen+miniboone":
            campaign = Campaign(Runner(), seed=0)
            thrown = side_trials(
                campaign, appearance, disappearance, everything, joint.point, 30_000
            )
            print(f"  by trials: {thrown.pg.p_value(pg)}", flush=True)
