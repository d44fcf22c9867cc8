"""Damage is named and never read as a result. A file's name says what it holds."""

import errno
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.cli.output import output_to
from jaxsterile.neural import simulations

FIXTURES = Path(__file__).parent / "fixtures"
EXAMPLES = Path(__file__).parents[1] / "data" / "examples"
TOY = js.Simulator(lambda key, point: point.ue4 + jax.random.normal(key, (2,)), "toy")
CHUNK = 8
COUNT = 3 * CHUNK


def flip(path, byte, bit=0):
    with path.open("r+b") as file:
        file.seek(byte)
        value = file.read(1)[0]
        file.seek(byte)
        file.write(bytes([value ^ 1 << bit]))


def flip_first_value(path, dataset):
    with h5py.File(path) as file:
        offset = file[dataset].id.get_offset()
    flip(path, offset)


@pytest.fixture(scope="module")
def fit():
    return js.Fit.load(FIXTURES / "fit_v1.h5")


@pytest.fixture
def saved(fit, tmp_path):
    fit.null_trials.save(tmp_path / "result.h5")
    return tmp_path / "result.h5"


@pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.slow)])
def test_a_flipped_bit_anywhere_is_named_as_damage(saved, step):
    for byte in range(0, saved.stat().st_size, step):
        flip(saved, byte, byte % 8)
        with pytest.raises(js.InputError, match=r"result\.h5 is damaged"):
            js.load_result(saved)
        flip(saved, byte, byte % 8)
    assert js.load_result(saved).per_point == 100


def test_a_cut_or_lengthened_file_is_damaged(saved):
    whole = saved.read_bytes()
    for content in (b"", whole[:100], whole[:-1], whole[512:], whole + b"\0"):
        saved.write_bytes(content)
        with pytest.raises(js.InputError, match="damaged"):
            js.load_result(saved)


@pytest.mark.parametrize("version", [1, 3, 99])
def test_another_version_number_does_not_hide_damage(saved, version):
    with h5py.File(saved, "a") as file:
        file.attrs["format_version"] = version
    with pytest.raises(js.InputError, match="damaged"):
        js.load_result(saved)


def test_a_locked_file_is_not_called_damaged(saved):
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'a'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code, saved], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(js.InputError, match=r"result\.h5 is locked: close it"):
            js.load_result(saved)
        holder.communicate(b"\n")
    assert js.load_result(saved).per_point == 100


def test_a_file_without_permission_is_not_called_damaged(saved, monkeypatch):
    def refuse(*_):  # Root, which may be running the tests, can read any file.
        raise PermissionError(errno.EACCES, "Unable to synchronously open file")

    monkeypatch.setattr(h5py, "File", refuse)
    with pytest.raises(js.InputError, match=f"cannot read .*: {os.strerror(errno.EACCES)}$"):
        js.load_result(saved)


def command(folder, result, provenance=None, overwrite=False):
    """What every command does, and whether it had to compute."""
    calls = []
    with output_to(folder, result.kind, [], provenance or result.provenance, overwrite) as output:
        output.write(output.result("trials", lambda: calls.append(1) or result), {})
    return bool(calls)


def test_a_command_names_a_damaged_result_and_overwrites_it(tmp_path):
    result = js.load_result(FIXTURES / "tension_v2.h5")
    assert command(tmp_path, result)
    assert not command(tmp_path, result)
    flip(tmp_path / "result.h5", 3000)
    with pytest.raises(js.InputError, match=r"result\.h5 is damaged .* add --overwrite"):
        command(tmp_path, result)
    assert command(tmp_path, result, overwrite=True)
    assert js.load_result(tmp_path).chi2_pg == result.chi2_pg


@pytest.mark.parametrize(
    "name", ["fit_v3", "tension_v2", "wilks_v2", "posterior_v3", "cosmology_v2", "npe_v3"]
)
def test_a_reused_result_takes_edited_labels_at_every_depth(name, tmp_path, capsys):
    result = js.load_result(FIXTURES / f"{name}.h5")
    command(tmp_path, result)
    labels = {"title": "New title", "citation": "New citation", "origin": "the user's"}
    edited = tuple(replace(source, **labels) for source in result.provenance.sources)
    capsys.readouterr()
    assert not command(tmp_path, result, replace(result.provenance, sources=edited))
    assert "the user's" in capsys.readouterr().out
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["provenance"]["sources"][0]["title"] == "New title"
    stored = (tmp_path / "result.h5").read_bytes()
    assert b"New citation" in stored
    for source in result.provenance.sources:
        assert json.dumps(source.title).encode() not in stored


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "fit FILE --trials 50 --grid 2 --null-trials 100",
        "wilks FILE --trials 1000 --grid 2",
        "tension FILE best --trials 200",
        "sensitivity FILE --trials 100 --grid 3",
        "posterior FILE",
        "simulate FILE -n 100",
        "train FILE --method dnre --summary plain --epochs 1 --width 8",
        "cosmology --sbl FILE",
    ],
)
def test_every_command_shows_an_edited_title_without_new_work(
    arguments, tmp_path, monkeypatch, capsys
):
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    texts = []

    def note_texts(figure, path, **_):
        texts.extend(each.get_text() for each in figure.findobj(Text))
        path.touch()

    monkeypatch.setattr(Figure, "savefig", note_texts)
    monkeypatch.chdir(tmp_path)
    Path("danss_ratios.csv").write_bytes((EXAMPLES / "danss_ratios.csv").read_bytes())
    description = (EXAMPLES / "danss.toml").read_text()
    for word in ("Before", "After"):
        texts.clear()
        capsys.readouterr()
        Path("mine.toml").write_text(description.replace("DANSS", word))
        assert main([*arguments.replace("FILE", "mine.toml").split(), "--out", "out"]) == 0
    assert "Reusing" in capsys.readouterr().err
    assert "Before" not in " ".join(texts)
    for name in ("summary.json", "result.h5"):
        assert b"After" in Path("out", name).read_bytes()
        assert b"Before" not in Path("out", name).read_bytes()


@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_overwritten(tmp_path, monkeypatch, capsys):
    arguments = ["train", "best", "--method=dnre", "--summary=plain", "--epochs=1", "--width=8"]
    arguments += ["--out", str(tmp_path)]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("jaxsterile.neural.training._continued", interrupt)
        assert main(arguments) == 130
    (checkpoint,) = tmp_path.glob("checkpoint-*.h5")
    flip(checkpoint, checkpoint.stat().st_size // 2)
    assert main(arguments) == 2
    assert f"{checkpoint} is damaged" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0


@pytest.mark.slow
def test_training_takes_counts_written_as_floats():
    estimator = js.train(TOY, "dnre", epochs=1.0, rounds=0.0, width=8.0, seed=1.0, progress=False)
    assert len(estimator.training_loss) == 1


@pytest.fixture
def chunks(monkeypatch):
    """Small chunks, a list of those that are computed, and a stop after `stop_after` of them."""

    class Chunks(list):
        stop_after = None

    def in_turn(function, starts):
        for start in starts:
            if len(computed) == computed.stop_after:
                raise KeyboardInterrupt
            computed.append(start)
            yield function(start)

    computed = Chunks()
    monkeypatch.setattr(simulations, "_CHUNK", CHUNK)
    monkeypatch.setattr(simulations, "in_threads", in_turn)
    return computed


def test_damaged_simulations_are_named_and_overwritten(tmp_path, chunks):
    path = tmp_path / "toy.h5"
    file = js.simulate(TOY, path, float(COUNT), seed=1.0)
    whole = file.read(0.0, float(COUNT))
    flip_first_value(path, "data")
    for use in (
        lambda: js.load_result(path),
        lambda: js.simulate(TOY, path, COUNT, seed=1),
        lambda: file.save(tmp_path / "copy.h5"),
    ):
        with pytest.raises(js.InputError, match=r"toy\.h5 is damaged"):
            use()
    js.simulate(TOY, path, COUNT, seed=1, overwrite=True).save(tmp_path / "copy.h5")
    np.testing.assert_equal(js.load_result(tmp_path / "copy.h5").read(0, COUNT), whole)


def test_unfinished_simulations_make_a_damaged_chunk_again(tmp_path, chunks):
    path = tmp_path / "toy.h5"
    partial = tmp_path / "toy.h5.partial"
    chunks.stop_after = 2
    with pytest.raises(KeyboardInterrupt):
        js.simulate(TOY, path, COUNT)
    with pytest.raises(js.InputError, match="unfinished"):
        js.load_result(partial).read(0, 1)
    chunks.stop_after = None
    in_structure = partial.read_bytes().index(b"fingerprint")
    flip(partial, in_structure)
    with pytest.raises(js.InputError, match="partial is damaged"):
        js.simulate(TOY, path, COUNT)
    flip(partial, in_structure)
    flip_first_value(partial, "data")
    flip_first_value(partial, "rows_written")
    chunks.clear()
    js.simulate(TOY, path, COUNT)
    assert chunks == [0, 2 * CHUNK]
    whole = js.simulate(TOY, tmp_path / "whole.h5", COUNT)
    np.testing.assert_equal(js.load_result(path).read(0, COUNT), whole.read(0, COUNT))


def test_simulations_take_an_edited_title_and_keep_their_rows(tmp_path, chunks):
    file = js.simulate(TOY, tmp_path / "toy.h5", COUNT)
    whole = file.read(0, COUNT)
    sources = (replace(file.provenance.sources[0], title="Old title"),)
    replace(file, provenance=replace(file.provenance, sources=sources)).save(file.path)
    assert js.load_result(file.path).provenance.sources == sources
    chunks.clear()
    js.simulate(TOY, file.path, COUNT)
    assert not chunks
    assert js.load_result(file.path).provenance.sources == TOY.sources
    np.testing.assert_equal(file.read(0, COUNT), whole)


@pytest.fixture(scope="module")
def writers(fit):
    """Each call that writes a file, with the suffix that it asks for."""
    return [
        (fit.save, ".h5"),
        (js.load_result(FIXTURES / "simulations_v3.h5").save, ".h5"),
        (js.load_result(FIXTURES / "sensitivity_v2.h5").save_contours, ".csv"),
        (js.load_result(FIXTURES / "posterior_v1.h5").save_samples, ".nc"),
        (lambda path: js.simulate(TOY, path, CHUNK), ".h5"),
        (lambda path: js.train(TOY, checkpoint=path), ".h5"),
    ]


@pytest.mark.parametrize("suffix", [".csv", ".CSV", ".json", ".npz", ".png", ".pkl", ".h5", ".nc"])
def test_a_name_that_promises_another_format_is_refused(writers, suffix, tmp_path):
    path = tmp_path / f"x{suffix}"
    path.write_text("the user's own")
    for write, own_suffix in writers:
        if suffix.lower() != own_suffix:
            with pytest.raises(js.InputError, match=f"name the file x{own_suffix}"):
                write(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the user's own"]


@pytest.mark.parametrize("path", [5, b"x.h5", ["x.h5"], sys.stdout, ""])
def test_what_is_no_path_is_refused(writers, path):
    for call in (js.load_result, *(write for write, _ in writers)):
        with pytest.raises(js.InputError, match="must be a path"):
            call(path)


def test_home_expands_and_an_unknown_suffix_promises_nothing(writers, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for number, (write, _) in enumerate(writers[:5]):
        write(f"~/level_0.9{number}")
        assert (tmp_path / f"level_0.9{number}").is_file()
    assert isinstance(js.load_result("~/level_0.90"), js.Fit)
