"""Print the tables of docs/three_parameters.md that no single command does.

python scripts/global_results.py
"""

import argparse

import jaxsterile as js
from jaxsterile.frequentist import WilksPValue
from jaxsterile.frequentist.sides import pg_degrees_of_freedom, side_trials
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.runs.runner import Runner

LABELS = {
    "appearance": "LSND's bins",
    "lsnd+karmen+miniboone": "LSND's bins, no MicroBooNE",
    "lsnd_table+karmen+miniboone+microboone": "LSND's table",
    "lsnd_table+karmen+miniboone": "LSND's table, no MicroBooNE",
}


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disappearance", default="nue+numu")
    parser.add_argument(
        "--appearance", nargs="+", default=list(LABELS), help="each is fitted in turn"
    )
    parser.add_argument(
        "--by-trials", default="lsnd+karmen+miniboone", help="the one that also gets trials"
    )
    parser.add_argument("--trials", type=int, default=30_000, help="of the PG statistic")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Fit each side alone and both together."""
    js.cache_compiled_code()
    disappearance = js.load(options.disappearance)
    right = js.best_fit(disappearance)
    print(f"{options.disappearance}: null less best {right.delta_chi2_null:.1f} at {right.place}")
    for names in options.appearance:
        label = LABELS.get(names, names)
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
        if names == options.by_trials:
            campaign = Campaign(Runner(), seed=0)
            thrown = side_trials(
                campaign, appearance, disappearance, everything, joint.point, options.trials
            )
            print(f"  by trials: {thrown.pg.p_value(pg)}", flush=True)


if __name__ == "__main__":
    main(parse_options())
