import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import validate_limits
from hypothesis import given
from hypothesis import strategies as st

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.frequentist.contours import Exclusion

DM2, AMPLITUDE = np.geomspace(0.01, 100, 81), np.geomspace(1e-3, 1, 61)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    options = ["--cl", "0.9", "--trials", "500", "--grid", "12", "--out", str(folder)]
    assert main(["sensitivity", "danss", *options]) == 0
    return folder


@pytest.mark.parametrize("name", ["danss", "prospect"])
def test_gaussian_cls_matches_an_independent_calculation(load, name):
    assert validate_limits.gaussian_ratios(load(name)) == pytest.approx(1, abs=0.08)


def test_cls_by_trials_is_the_gaussian_one_for_normal_data(folder):
    result = js.load_result(folder)
    is_sensitive = (result.dm2 > 0.1) & (result.dm2 < 3)
    for curve in result.curves:
        by_trials, gaussian = (
            result.exclusion(m, curve).upper_limit for m in ("cls", "cls_gaussian")
        )
        assert (by_trials / gaussian)[is_sensitive] == pytest.approx(1, abs=0.12)


def test_gaussian_cls_is_no_limit_where_it_strays_from_the_trials(folder, tmp_path):
    sound = js.load_result(folder)
    assert sound.gaussian_cls_factor < 1.1
    step = sound.amplitude[1] / sound.amplitude[0]
    shifted = np.pad(sound.margins["cls"], ((0, 0), (0, 0), (3, 0)), "edge")[..., :-3]
    astray = replace(sound, margins=sound.margins | {"cls_gaussian": shifted})
    assert astray.gaussian_cls_factor == pytest.approx(step**3, rel=0.01)
    assert "Gaussian CLs does not apply: it differs from CLs by trials" in str(astray)
    with pytest.raises(js.InputError, match="use the method 'cls'"):
        js.plots.sensitivity(astray, method="cls_gaussian")
    assert not any("Gaussian" in line.get_label() for line in js.plots.limits(astray).lines)
    astray.save_contours(tmp_path / "contours.csv")
    assert "cls_gaussian" not in (tmp_path / "contours.csv").read_text()


@pytest.mark.slow
def test_gaussian_cls_is_refused_for_few_counts():
    result = js.sensitivity(js.load("karmen"), trials=1000, grid=2, progress=False)
    assert result.gaussian_cls_factor > 1.15
    assert "cls_gaussian" not in result.methods


def test_expected_limits_match_the_closed_forms(folder):
    result, danss = js.load_result(folder), js.load("danss")
    row = result.dm2.searchsorted(0.95)
    sigma = (
        0.02
        / float(
            danss.chi2(js.Sterile.from_amplitude(result.dm2[row], 0.02), danss.expected(js.NULL))
        )
        ** 0.5
    )
    limits = {
        (method, curve): result.exclusion(method, curve).upper_limit[row] / sigma
        for method in ("cls_gaussian", "raster", "feldman_cousins")
        for curve in ("median", "weak_1_sigma")
    }
    assert limits["cls_gaussian", "median"] == pytest.approx(1.645, rel=0.02)
    # Table X of Feldman and Cousins, "Unified approach to the classical statistical analysis of
    # small signals", for a measured 0 and 1.
    assert limits["raster", "median"] == pytest.approx(1.64, rel=0.1)
    assert limits["raster", "weak_1_sigma"] == pytest.approx(2.64, rel=0.1)
    # Searching every dm2 costs sensitivity.
    assert limits["feldman_cousins", "median"] > limits["raster", "median"]


def test_contours_are_exported_and_described(folder):
    summary = json.loads((folder / "summary.json").read_text())
    median = summary["methods"]["cls"]["median"]
    assert "no limit below" in median["description"]
    assert median["description"].endswith("open contour")
    with (folder / "contours.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if (r["method"], r["curve"]) == ("cls", "median")]
    assert min(float(r["sin2_2theta_ee"]) for r in rows) == pytest.approx(
        median["strongest_limit"], rel=1e-3
    )


@given(st.floats(2e-3, 0.9))
def test_a_limit_is_found_where_the_margin_changes_sign(limit):
    exclusion = Exclusion(DM2, AMPLITUDE, np.tile(np.log(AMPLITUDE / limit), (len(DM2), 1)))
    assert exclusion.upper_limit == pytest.approx(limit)
    assert [line.is_closed for line in exclusion.lines] == [False]


def test_the_words_for_no_limit_and_for_an_island():
    distance = np.hypot(np.log(DM2)[:, None], np.log(AMPLITUDE / 0.1))
    assert str(Exclusion(DM2, AMPLITUDE, -1 - distance)) == "no limit in this range"
    island = str(Exclusion(DM2, AMPLITUDE, distance - 1))
    assert island.startswith("excludes no oscillation")
    assert island.endswith("closed contour")
