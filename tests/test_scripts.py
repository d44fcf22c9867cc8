"""Every benchmark and script, once, at a toy size. No time and no accuracy is checked here."""

import ast
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from jaxsterile.cosmology import data_sets

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FILES = sorted(
    path.relative_to(ROOT).as_posix()
    for folder in ("benchmarks", "scripts")
    for path in (ROOT / folder).glob("*.py")
)
NUMBER = r"[-+]?\d[\d.,]*(e[-+]?\d+)?"


@dataclass(frozen=True)
class Run:
    """A script's toy arguments, and what it then prints and writes."""

    arguments: str
    prints: Sequence[str] = ()
    """Patterns, in which # stands for a finite number."""
    writes: Sequence[str] = ()
    experiments: Sequence[str] = ()
    """Those with published files."""
    releases: Sequence[str] = ()
    has_cosmology: bool = False
    extra: str | None = None
    """The optional module that it needs."""
    after: str | None = None
    """The script whose files it reads."""


def figures(*numbers):
    return [f"out/figure_{number}.{kind}" for number in numbers for kind in ("png", "pdf")]


NETWORKS = "--epochs 1 --width 8 --test-size 50"
PANELS = "--experiment best --classes best --singles best --trials 200 --grid 3"
CAMB_RUNS = "runs --batch-size 16 --batches 2"

RUNS = {
    "benchmarks/command.py": Run(
        "'fit best --trials 200 --grid 3 --null-trials 1000'",
        prints=["jaxsterile fit best .*: # s, # GB"],
    ),
    "benchmarks/cosmology.py": Run(
        "set3 --samples 400 --no-camb",
        prints=["chi2 # ms", r"m_eff below the table's .*: \[#"],
        has_cosmology=True,
    ),
    "benchmarks/kernel.py": Run(
        "danss --grid 4 --trials 200 --rounds 1 --minuit-trials 1 --product-size 64",
        prints=['"times_numpy": #', '"times_iminuit": #'],
    ),
    "benchmarks/neural.py": Run(
        f"networks --experiment best --runs npe fmpe --count 1000 {NETWORKS}",
        prints=["jaxsterile simulate .*: # s", "jaxsterile compare .*: # s", "fmpe +#"],
        writes=["networks/npe/result.h5", "networks/comparison/result.h5"],
    ),
    "benchmarks/posterior.py": Run(
        "--experiment best --data-sets 4 --samples 1000",
        prints=["# data sets a second", "exact: # s", "nuts: # s", "smc: # s"],
    ),
    "benchmarks/sbi_baseline.py": Run(
        "networks --experiment best --simulations 300 --tests 4 --ode-tests 2",
        prints=["sbi's npe: gap #", "sbi's fmpe: gap #"],
        extra="sbi",
        after="benchmarks/neural.py",
    ),
    "benchmarks/scaling.py": Run(
        "--experiment best --trials 200 --factors 1 --store-grid 3 --grid 3 --bins 20"
        " --worker-trials 1024",
        prints=[
            "start_up 1 # s",
            'trials 1 .*"fitting_seconds": #',
            'bins 20 .*"table_seconds": #',
            'workers 2 .*"fits_per_second": #',
        ],
        extra="distributed",
    ),
    "benchmarks/three_parameters.py": Run(
        "--experiment gallium+karmen --trials 64 --minuit-trials 1 --starts 2",
        prints=['"prior": #', '"times_iminuit": #'],
    ),
    "scripts/camb_runs.py": Run(
        CAMB_RUNS,
        writes=["runs/design_1.npy", "runs/run_31.npz"],
        has_cosmology=True,
        extra="camb",
    ),
    "scripts/compare_publications.py": Run(
        "best --trials 1000", prints=[r"\| `best` \| # \| # \| .* \| # \| #, p = # \|"]
    ),
    "scripts/cosmology_figures.py": Run(
        "out", prints=["set3, thermal: .*#", "current, dw: .*#"], writes=figures(1, 2, 3, 4)
    ),
    "scripts/derive_katrin.py": Run(
        "--out residuals.csv", prints=["#% rms"], writes=["residuals.csv"], releases=["katrin_2025"]
    ),
    "scripts/derive_prospect.py": Run(
        "--out ratios.csv", prints=["# rms"], writes=["ratios.csv"], experiments=["prospect"]
    ),
    "scripts/derive_stereo.py": Run(
        "--out ratios.csv", prints=["# rms"], writes=["ratios.csv"], releases=["stereo_maps"]
    ),
    "scripts/global_results.py": Run(
        "--cases 'KATRIN without' --questions nue gallium --trials 32768 --grid 2"
        " --figure figure.png",
        prints=[r"systematic errors \| #; #; \*\*#\*\* at # \| #; #; \*\*#"],
        writes=["figure.png"],
        experiments=["prospect"],
        releases=["katrin_2025"],
    ),
    "scripts/heavy_tails.py": Run(NETWORKS, prints=["gaussian +#", "npe +#"]),
    "scripts/neural_figures.py": Run(
        f"out {PANELS} {NETWORKS} --methods dnre --network-grid 3 --network-trials 100"
        " --coverage-trials 100 --fold-file 10240 --fold-epochs 1 --fold-tests 50",
        prints=["Table 3", "90% coverage: #%", r"Table 2\nexact .*#.*\ndnre .*#"],
        writes=figures(1, 2, 3, 4, 5, 6, 10),
    ),
    "scripts/posterior_figures.py": Run(f"out {PANELS}", writes=figures(4, 7, 10)),
    "scripts/train_emulator.py": Run(
        f"{CAMB_RUNS} --out out",
        prints=["30 runs fitted", "current: chi2 error"],
        writes=["out/emulator.h5", "out/camb_held_out.npy"],
        has_cosmology=True,
        extra="camb",
        after="scripts/camb_runs.py",
    ),
    "scripts/validate.py": Run(
        "--experiment best --kernel-trials 4 --grid 3 --trials 200 --coverage-trials 100"
        " --random-trials 100 --stereo-stride 30 --stereo-trials 100",
        prints=["full mixing: #% within", "at 100 random points: mean #%", "correlation #"],
        releases=["stereo_maps"],
    ),
    "scripts/validate_global.py": Run(
        "--experiment gallium+karmen --kernel-trials 1"
        " --coverage-trials 20 --node-trials 100 --samples 1000",
        prints=["prior: #% within", "in mue: #%", "smc"],
    ),
    "scripts/validate_kernel.py": Run(
        "--experiments 1 --trials 2", prints=["Within 0.1: #%; largest miss #"]
    ),
    "scripts/validate_limits.py": Run(
        "--limits danss --grid 4 --trials 200 --tails best --plain-trials 100000"
        " --weighted-trials 16384 --toy-bins 20 --toy-trials 2",
        prints=[r"danss over the reference: Gaussian \[#", "best at #", "20 bins: # to #"],
    ),
    "scripts/validate_own.py": Run(
        "--cases 'few counts' --trials 4", prints=["few counts: #% within .* values within #"]
    ),
    "scripts/validate_pool.py": Run(
        "best --data-sets 1 --places 2 --trials 512 --worth 200",
        prints=["3 sigma at 2 points: mean #%"],
    ),
    "scripts/validate_posterior.py": Run(
        "--experiment best --parts --simulations 4 --samples 1000",
        prints=["resolution: mean #", "uniform ranks", r"\| sharp signal (\| # ){6}\|"],
    ),
    "scripts/validate_releases.py": Run(
        "neos dayabay miniboone minos --stride 100 --minos-dm2 1 --neos-trials 200",
        prints=["NEOS, .*#", "dm2_32 = #", "MiniBooNE: rms #", "With ln det V", "profile: rms #"],
        experiments=["miniboone", "minos"],
        releases=["miniboone_surface"],
    ),
    "scripts/wilks_figures.py": Run(
        "out --trials 200 --grid 2 --more-bins 20 --realisations 1",
        prints=["linear", "oscillatory"],
        writes=figures(*range(2, 14), "14_top", "14_bottom", 15),
    ),
}


def has_entry_point(name):
    statements = ast.parse((ROOT / name).read_text(encoding="utf-8")).body
    return any(
        isinstance(each, ast.If) and "__main__" in ast.unparse(each.test) for each in statements
    )


def python(arguments, folder):
    """What a new process prints. It inherits the caches of the tests."""
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1", "COLUMNS": "200"}
    done = subprocess.run(
        [sys.executable, "-B", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kept_files():
    """The files that some scripts rewrite, unless they are told to write elsewhere."""
    paths = [
        *(ROOT / "jaxsterile/cosmology/shipped").glob("[!.]*.h5"),
        *(ROOT / "jaxsterile/experiments/catalogue").glob("*.csv"),
        ROOT / "tests/fixtures/camb_held_out.npy",
    ]
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, need_release, load):
    """A script's folder and what it printed. Each runs once, however many others follow it."""
    outcomes = {}

    def require(run):
        if run.extra and find_spec(run.extra) is None:
            pytest.skip(f"needs the optional package {run.extra}")
        for release in run.releases:
            need_release(release)
        for name in run.experiments:
            load(name)
        if run.has_cosmology:
            for entry in data_sets.entries().values():
                if entry.release:
                    need_release(entry.release)

    def outcome(name):
        if name not in outcomes:
            require(run := RUNS[name])
            folder = outcome(run.after)[0] if run.after else tmp_path_factory.mktemp("script")
            outcomes[name] = folder, python([ROOT / name, *shlex.split(run.arguments)], folder)
        return outcomes[name]

    return outcome


def test_every_script_has_a_toy_run():
    assert list(filter(has_entry_point, FILES)) == sorted(RUNS)
    assert all(run.prints or run.writes for run in RUNS.values())


@pytest.mark.parametrize("name", RUNS)
def test_a_script_runs_at_a_toy_size(finished, name):
    if name == "benchmarks/scaling.py" and sys.platform != "linux":
        pytest.skip("it pins processes to cores, as only Linux can")
    before = kept_files()
    folder, printed = finished(name)
    for pattern in RUNS[name].prints:
        assert re.search(pattern.replace("#", NUMBER), printed), f"no {pattern!r} in\n{printed}"
    for file in RUNS[name].writes:
        assert (folder / file).stat().st_size > 0
    assert kept_files() == before


@pytest.mark.parametrize("name", [name for name in FILES if not has_entry_point(name)])
def test_a_library_imports_and_serves_a_script(name, monkeypatch):
    path = ROOT / name
    monkeypatch.syspath_prepend(path.parent)
    assert Path(import_module(path.stem).__file__) == path
    # So its code runs too, in the toy run of a script that imports it.
    imports_it = re.compile(rf"^(from|import) {path.stem}\b", re.MULTILINE)
    assert any(imports_it.search((ROOT / each).read_text(encoding="utf-8")) for each in RUNS)
