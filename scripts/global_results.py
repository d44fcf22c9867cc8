"""The results of docs/results.md: two significances and two tensions, under every variation.

python scripts/global_results.py [--cases TEXT...] [--questions NAME...] [--figure FILE]

Each answer is kept in `--out` under its experiments' fingerprint and the package's version, so
the script resumes. Those files also hold the p-values' intervals and the checks.
"""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path

import derive_katrin
import numpy as np

import jaxsterile as js
from jaxsterile.experiments.catalogue import katrin
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.registry import groups, known_settings
from jaxsterile.frequentist import WilksPValue, tail
from jaxsterile.frequentist.parameter_goodness import searched_chi2_pg
from jaxsterile.frequentist.sides import Sides, pg_degrees_of_freedom, side_trials
from jaxsterile.frequentist.tension_tail import weighted_side_trials
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.runner import running

PLAIN_TRIALS_DOWN_TO = 1e-3  # Of a tension's p-value by Wilks' theorem.
FIGURE_LEVELS = (0.95, 0.99)


@dataclass(frozen=True)
class Case:
    """One variation of the data."""

    title: str
    without: tuple[str, ...] = ()
    settings: dict[str, str | float] = field(default_factory=dict)
    katrin_run: katrin.Run | None = None

    def load(self, names: list[str]) -> js.Experiment:
        """These experiments, as the case has them."""
        kept = js.load([name for name in names if name not in self.without], **self.settings)
        if self.katrin_run is None:
            return kept
        return js.Experiment(
            [self._katrin if each.source.name == "katrin" else each for each in kept.measurements]
        )

    @cached_property
    def _katrin(self) -> Measurement:
        residuals, *_ = derive_katrin.derive(self.katrin_run)
        return katrin.stand_in(residuals.round(4), self.katrin_run)


def cases() -> list[Case]:
    """The default first, and then every variation."""
    found = [Case("default")]
    found += [Case(f"without `{name}`", (name,)) for name in groups()["all"]]
    found += [
        Case("without gallium", tuple(groups()["gallium"])),
        Case("without the three stand-ins", ("stereo", "katrin", "solar")),
        Case("KATRIN's systematic errors 1.5 times", katrin_run=katrin.Run(systematic_scale=1.5)),
        Case("KATRIN without systematic errors", katrin_run=katrin.Run(systematic_scale=0.0)),
    ]
    settings = known_settings()
    values = {name: settings[name].names for name in ("gallium_model", "flux_model", "solar_bound")}
    values |= {"danss_constant_resolution": (0.0, 0.14), "prospect_baseline_spread_m": (0.0, 0.25)}
    found += [
        Case(f"`{name}={value}`", settings={name: value})
        for name, own in values.items()
        for value in own
        if value != settings[name].default
    ]
    return found


@dataclass(frozen=True)
class Question:
    """The significance of some experiments, or the tension of some of them with the others."""

    heading: str
    names: list[str]
    first_side: list[str] = field(default_factory=list)


def questions() -> dict[str, Question]:
    """By the names that `--questions` takes."""
    nue, everything = groups()["nue"], groups()["all"]
    return {
        "nue": Question("No oscillation, `nue`", nue),
        "all": Question("No oscillation, `all`", everything),
        "gallium": Question("Gallium against the rest of `nue`", nue, groups()["gallium"]),
        "appearance": Question(
            "Appearance against disappearance", everything, groups()["appearance"]
        ),
    }


def from_weights(run: Callable[[int], tail.Tail], trials: int) -> dict[str, object]:
    """A p-value by weighted trials, with more of them if their checks ask for it."""
    for count in (trials, 2 * trials, 4 * trials, 8 * trials):
        if not (weighted := run(count)).faults():
            break
    p_value = None if weighted.faults() else asdict(weighted.p_value())
    return {"trials": p_value, "weights": weighted.summary(), "failed_fits": weighted.failed_fits}


def from_counts(plain: js.Trials, observed: float) -> dict[str, object]:
    """A p-value by plain trials."""
    return {"trials": asdict(plain.p_value(observed)), "failed_fits": plain.failed_fits}


def significance(
    campaign: Campaign, experiment: js.Experiment, found: js.BestFit, trials: int
) -> dict[str, object]:
    """How often no oscillation is as far above the best fit as it is in `found`."""
    observed = found.searched_delta_chi2_null
    plain = campaign.delta_chi2("null", experiment, experiment.space.null, trials)
    by_trials = from_counts(plain, observed)
    if count := tail.trials_to_add(experiment, plain, observed):
        run = partial(tail.weighted_trials, campaign, experiment, observed)
        by_trials = from_weights(run, count)
    return by_trials | {
        "statistic": found.delta_chi2_null,
        "wilks": asdict(found.wilks),
        "best_fit": found.place,
        "dm2": float(found.point["dm2"]),
        "search_miss": found.search_miss,
    }


def tension(
    campaign: Campaign, joint: js.Experiment, first_side: list[str], trials: int
) -> dict[str, object]:
    """How often sides that agree differ as much as these."""
    first = joint.part([name for name in joint.names if name in first_side])
    second = joint.part([name for name in joint.names if name not in first_side])
    fits = [js.best_fit(each) for each in (first, second, joint)]
    statistic = fits[2].best.chi2 - fits[0].best.chi2 - fits[1].best.chi2
    wilks = WilksPValue.of(statistic, pg_degrees_of_freedom(first, second, joint))

    sides = Sides.of(first, second, joint)
    observed, point = searched_chi2_pg(*fits), fits[2].point
    if wilks.p > PLAIN_TRIALS_DOWN_TO:
        by_trials = from_counts(side_trials(campaign, sides, point, trials).pg, observed)
    else:
        run = partial(weighted_side_trials, campaign, sides, point, observed)
        by_trials = from_weights(run, trials)
    return by_trials | {
        "statistic": statistic,
        "wilks": asdict(wilks),
        "search_miss": max(fit.search_miss for fit in fits),
        "sides": [{"best_fit": fit.place, "null": fit.delta_chi2_null} for fit in fits[:2]],
    }


def kept(path: Path, compute: Callable[[], dict[str, object]]) -> dict:
    """An answer from its file, or computed and written there."""
    if not path.exists():
        answer = compute()
        with written_whole(path) as draft:
            draft.write_text(json.dumps(answer), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def cell(options: argparse.Namespace, case: Case, name: str) -> str:
    """The statistic, and then its significance by Wilks' theorem and by trials."""
    question = questions()[name]
    if question.first_side and set(question.first_side) <= set(case.without):
        return "-"
    experiment = case.load(question.names)

    trials = options.trials if len(experiment.space.free) == 2 else options.slow_trials
    stem = f"{name}_{experiment.fingerprint}_{trials}_{js.__version__}"

    def compute() -> dict[str, object]:
        # With a store, a run that needs more trials goes on from those that it has.
        with running({"answer": stem}, False, options.out / stem, None) as runner:
            campaign = Campaign(runner, seed=0)
            if question.first_side:
                return tension(campaign, experiment, question.first_side, trials)
            return significance(campaign, experiment, js.best_fit(experiment), trials)

    answer = kept(options.out / f"{stem}.json", compute)
    by_trials = "the weights fail their checks"
    if p_value := answer["trials"]:
        by_trials = f"{'> ' * p_value['is_bound']}{p_value['sigma']:.1f}"
    text = f"{answer['statistic']:.1f}; {answer['wilks']['sigma']:.1f}; **{by_trials}**"
    if name == "nue":
        text += f" at {answer['dm2']:.2g}"
    if miss := answer["search_miss"]:
        text += f" (the search of trials ends {miss:.1f} too high)"
    return text


def row(options: argparse.Namespace, case: Case) -> str:
    """A line of the table."""
    js.cache_compiled_code()
    cells = [cell(options, case, name) for name in options.questions]
    return f"| {case.title} | {' | '.join(cells)} |"


def draw_figure(path: Path, options: argparse.Namespace) -> None:
    """Gallium's region, against what the rest of electron disappearance excludes."""
    from matplotlib.patches import Polygon

    from jaxsterile.plots.plane import add_legend, name_experiments

    rest = [name for name in groups()["nue"] if name not in groups()["gallium"]]
    sizes = {"trials": max(options.trials // 5, 500), "grid": options.grid}
    gallium, others = (js.fit(js.load(names), **sizes) for names in ("gallium", rest))
    ax = js.plots.regions(gallium, levels=FIGURE_LEVELS, wilks=False)
    for artist in (*ax.patches, *ax.lines):
        artist.set_label(f"Gallium: {artist.get_label().split(',')[0].lower()}")

    level, scan = FIGURE_LEVELS[-1], others.scan
    grid = scan.amplitude, scan.dm2, others.delta_chi2 - others.critical_values(level)
    ax.contourf(*grid, [0, np.inf], colors=["0.87"], zorder=0)
    ax.contour(*grid, [0], colors="black", linewidths=0.8)
    label = f"Excluded by the rest at {level:.0%}"
    ax.add_artist(Polygon(np.empty((0, 2)), facecolor="0.87", edgecolor="black", label=label))
    name_experiments(ax, Provenance.of(js.load("nue")))
    add_legend(ax, "Feldman-Cousins")
    ax.figure.savefig(path, dpi=130)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", default=[""], help="those with this in their title")
    parser.add_argument("--questions", nargs="+", default=list(questions()), choices=questions())
    parser.add_argument("--trials", type=int, default=100_000, help="in two parameters")
    parser.add_argument("--slow-trials", type=int, default=16_384, help="in three")
    parser.add_argument("--figure", type=Path, help="where to draw the README's figure")
    parser.add_argument("--grid", type=int, help="of the plain trials that check the figure")
    parser.add_argument("--workers", type=int, default=2, help="each takes up to 7 GB")
    parser.add_argument("--out", type=Path, default=Path("results/global_results"))
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the table."""
    options.out.mkdir(parents=True, exist_ok=True)
    chosen = [case for case in cases() if any(text in case.title for text in options.cases)]
    headings = [questions()[name].heading for name in options.questions]
    print(f"| | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}", flush=True)
    # A process for each case frees its compiled code, and compiling takes only one core.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context, max_tasks_per_child=1) as pool:
        for line in pool.map(partial(row, options), chosen):
            print(line, flush=True)
    if options.figure:
        draw_figure(options.figure, options)


if __name__ == "__main__":
    main(parse_options())
