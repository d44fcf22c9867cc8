"""Choices about the experiments of the catalogue, and which experiments go together."""

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.cli.options import chosen_experiments
from jaxsterile.experiments.catalogue.danss import CONSTANT_RESOLUTION
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.source import Source


def test_a_flux_model_has_several_spellings_and_is_always_named():
    usual = js.load("reactor_rates")
    assert usual.sources[0].description == "digitised; huber_mueller flux"
    for spelling in ("HM", "Huber-Mueller"):
        assert js.load("reactor_rates", flux_model=spelling).fingerprint == usual.fingerprint
    assert js.load("reactor_rates", flux_model="ki").sources[0].variant == "kurchatov flux"


def test_danss_without_its_constant_term_prefers_the_rival_minimum():
    sharper, usual = js.load("danss", danss_constant_resolution=0), js.load("danss")
    rival = js.Sterile.from_amplitude([5.9 + 0.01 * k for k in range(60)], 1.0)
    gains = [float(each.chi2(js.NULL) - each.chi2(rival).min()) for each in (usual, sharper)]
    assert gains == pytest.approx([10.8, 12.7], abs=0.5)
    assert sharper.sources[0].variant == "a constant resolution term of 0.0"
    assert not usual.sources[0].variant


@pytest.mark.parametrize(("spread_m", "expected"), [(0, 20.4), (0.25, 12.7)])
def test_prospects_spread_of_baselines(load, spread_m, expected):
    prospect = load("prospect", prospect_baseline_spread_m=spread_m)
    chi2 = prospect.chi2(js.Sterile.from_amplitude([7.3, 1.72], [0.36, 0.115]))
    assert float(chi2[0] - chi2[1]) == pytest.approx(expected, abs=0.5)


@given(st.floats(0, 0.3))
def test_an_assumption_is_read_back_from_its_words(value):
    source = Source("x", "X", "official", "", variant=f"a; {CONSTANT_RESOLUTION.in_words(value)}")
    recorded = CONSTANT_RESOLUTION.recorded_in([source]) or CONSTANT_RESOLUTION.default
    assert CONSTANT_RESOLUTION.checked(recorded) == value


def test_a_stored_result_gives_its_settings_back():
    settings = {
        "gallium_model": "bahcall_3.6",
        "flux_model": "hayen",
        "solar_bound": "weaker",
        "danss_constant_resolution": 0.1,
    }
    experiment = js.load("danss+reactor_rates+best+solar", **settings)
    _, again = chosen_experiments(None, {}, Provenance.of(experiment))
    assert again.fingerprint == experiment.fingerprint


@pytest.mark.slow
def test_a_command_takes_settings(tmp_path):
    sizes = ["--trials", "64", "--grid", "2", "--null-trials", "2000", "--out", str(tmp_path)]
    settings = ["--flux-model", "EF", "--set", "solar_bound=weaker"]
    assert main(["fit", "reactor_rates", "solar", *settings, *sizes]) == 0
    sources = json.loads((tmp_path / "summary.json").read_text())["provenance"]["sources"]
    assert [each["variant"] for each in sources] == ["estienne_fallot flux", "the weaker bound"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--flux-model", "mine"], "unknown flux model 'mine': choose from huber_mueller"),
        (["--flux-model", "ef"], "flux_model changes only reactor_rates"),
        (["--set", "solar"], "--set takes NAME=VALUE"),
        (["--set", "sun=weaker"], "unknown setting 'sun'"),
        (["--set", "danss_constant_resolution=7%"], "must be a number from 0 to 0.3, not '7%'"),
        (["--set", "danss_constant_resolution=nan"], "must be a number"),
        (["--flux-model", "hm", "--set", "flux_model=ef"], "flux_model is given twice"),
    ],
)
def test_a_bad_setting_gets_one_line(arguments, message, capsys):
    assert main(["fit", "best", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "names",
    [
        ("lsnd_table", "lsnd"),
        ("prospect_derived", "prospect"),
        ("neos_dayabay", "neos"),
        ("neos_dayabay", "dayabay"),
        ("microboone_2025", "microboone"),
    ],
)
def test_the_same_events_are_not_counted_twice(load, names):
    message = f"{names[0]} and {names[1]} hold the same events"
    for order in (names, names[::-1]):
        with pytest.raises(js.InputError, match=message):
            js.combine(*map(load, order))


def test_miniboone_takes_three_parameters_only_beside_other_channels(load):
    assert load("miniboone", "lsnd").space.parameters == ["dm2", "sin2_2theta_mue"]
    beside = js.combine(pickle.loads(pickle.dumps(load("miniboone"))), js.load("best"))
    assert beside.fingerprint == load("miniboone", "best").fingerprint
    part = beside.part("miniboone")
    assert part.space.parameters == ["dm2", "ue4", "umu4"]
    assert "backgrounds oscillate" in part.sources[0].description
