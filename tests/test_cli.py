import json
import subprocess
import sys

import pytest

import jaxsterile as js
from jaxsterile.cli import main

QUICK = ["fit", "gallium", "--trials", "200", "--grid", "6", "--null-trials", "500"]


def test_fit_writes_reuses_and_protects_its_result(tmp_path, capsys, small_fit):
    command = [*QUICK, "--out", str(tmp_path)]
    assert main([*command, "--overlay", "solar"]) == 0
    assert "sage_gallex  official; bahcall" in capsys.readouterr().out
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["experiments"] == ["sage_gallex", "best"]
    for key in ("best_fit", "delta_chi2_null", "wilks", "trials", "null_critical_95"):
        assert summary[key] == small_fit.summary()[key]
    assert summary["trials"]["method"] == "importance sampling"
    assert summary["fits_per_second"] > 0
    assert (tmp_path / "regions.pdf").read_bytes().startswith(b"%PDF")
    stored = (tmp_path / "result.h5").read_bytes()

    assert main([*command, "--cl", "0.95"]) == 0
    assert "Reusing" in capsys.readouterr().err
    assert main([*command, "--seed", "1"]) == 2
    assert "different run" in capsys.readouterr().err
    assert (tmp_path / "result.h5").read_bytes() == stored

    assert main([*command, "--cl", "0.68", "--cl", "4sigma"]) == 0
    assert "4 sigma: critical values of" in capsys.readouterr().out
    assert main(command) == 0
    assert "Reusing" in capsys.readouterr().err

    (tmp_path / "spectra_danss.png").write_text("the user's own")
    (tmp_path / "old.png").touch()
    (tmp_path / "summary.json").write_text(json.dumps({"figures": ["old"], "other_files": []}))
    assert main([*command, "--seed", "1", "--overwrite"]) == 0
    assert js.load_result(tmp_path / "result.h5").provenance.settings["seed"] == 1
    assert (tmp_path / "spectra_danss.png").exists()
    assert not (tmp_path / "old.png").exists()


@pytest.mark.slow
def test_default_fit_needs_no_download(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXSTERILE_DATA", str(tmp_path / "empty"))
    assert main(["fit", *QUICK[2:]]) == 0
    printed = capsys.readouterr().out
    assert "derived from the official release" in printed
    (summary,) = tmp_path.glob("results/fit-builtin-*/summary.json")
    assert json.loads(summary.read_text())["best_fit"]["dm2"] == pytest.approx(52.2, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "[bold]dans"], "unknown experiment '[bold]dans'"),
        (["fit", "best", "--trials", "many"], "Invalid value for '--trials'"),
        (["fit", "best", "--trials", "10"], "trials must lie between 50"),
        (["fit", "best", "--cl", "6sigma"], "5sigma at most"),
        (["fit", "best", "--cl", "three"], "such as 3sigma"),
        (["fit", "best", "--cl", "nan"], "fraction"),
        (["fit", "best", "--overlay", "moon"], "unknown limit"),
        (["fit", "best", "--out", "summary.json"], "it is a file"),
        (["fit", "best", "--out", "summary.json/below"], "cannot write"),
        (["fit", "best", "--out", "."], "different run"),
        (["wilks", "--toy", "cubic"], "unknown toy"),
        (["wilks", "best", "--toy", "linear"], "not both"),
        (["wilks", "--toy", "linear", "--bins", "0"], "bins must lie between"),
        (["tension", "best", "sage_gallex"], "nuisance parameter 'gallium_cross_section'"),
        (["tension", "danss+best", "danss"], "both sides hold the data of danss"),
        (["sensitivity", "best", "--cl", "0.9999"], "needs at least 50,000 trials"),
        (["data", "moon"], "unknown name"),
        (["fti"], "No such command"),
    ],
)
def test_mistakes_get_one_line_before_any_work(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(js, "fit", lambda *_, **__: pytest.fail("the fit was started"))
    (tmp_path / "summary.json").write_text("someone else's")
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "summary.json").read_text() == "someone else's"


def test_experiments_are_listed_with_origin_and_citation(capsys):
    assert main(["experiments"]) == 0
    listing = " ".join(capsys.readouterr().out.split())
    assert "STEREO: 66 bins, derived from the official map" in listing
    assert "Search for sterile neutrinos at the DANSS experiment" in listing


def test_import_is_light_and_leaves_jax_alone():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxsterile.cli;"
        "assert before.items() <= jax.config.values.items();"
        "assert not {'matplotlib', 'numpyro', 'blackjax', 'flax'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
