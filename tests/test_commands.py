"""Every command once, at a toy size. Other files test what they compute."""

import json

import pytest

import jaxsterile as js
from jaxsterile.cli import app, main

PLANNED = """
channel = "mumu"
bins = { edges = [300, 500, 700, 900, 1100, 1300, 1500], unit = "MeV" }
source.flux = "flat"
geometry.baseline = "600 m"
response.constant = 0.1
data = { statistics = "gaussian", errors = 0.03 }
"""
ANALYSES = {
    "fit": "gallium --trials 200 --grid 6 --null-trials 500",
    "wilks": "gallium --trials 500 --grid 2",
    "tension": "danss gallium --trials 128",
    "sensitivity": "gallium --trials 128 --grid 3",
    "posterior": "gallium --samples 1000",
    "cosmology": "",
    "simulate": "planned.toml -n 8192",
    "train": "planned.toml --summary plain --epochs 1 --width 8",
    "compare": "train --test-size 50",
}
LISTINGS = {"experiments": "karmen_lsnd", "data": "prospect"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "planned.toml").write_text(PLANNED)
    return folder


def run(command):
    return main([command, *ANALYSES[command].split(), "--out", command])


def test_no_command_is_left_out():
    assert {each.name for each in app.registered_commands} == {*ANALYSES, *LISTINGS}


@pytest.mark.parametrize("command", ANALYSES)
def test_an_analysis_writes_what_it_prints(command, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    if command == "compare" and not (folder / "train").exists():
        assert run("train") == 0
    assert run(command) == 0
    result = js.load_result(command)
    assert str(result) in capsys.readouterr().out
    summary = json.loads((folder / command / "summary.json").read_text())
    assert json.loads(json.dumps(result.summary())).items() <= summary.items()
    assert summary["provenance"]["device"] == js.experiments.provenance.device_name()
    for figure in summary["figures"]:
        assert (folder / command / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", LISTINGS)
def test_a_listing_has_its_rows(command, capsys):
    assert main([command]) == 0
    assert f"\n{LISTINGS[command]} " in capsys.readouterr().out
