"""Resuming, extending and spreading out. Processes are really killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from distributed import Client, LocalCluster

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.kernel.stream import TrialsJob

POINTS = js.Sterile(np.array([0.5, 2.0, 9.0]), 0.3)
TRIALS = 120_000
WILKS = ["wilks", "gallium", "--grid", "2", "--trials", "400000"]


@contextmanager
def command(arguments, prelude=""):
    code = f"import sys\n{prelude}\nfrom jaxsterile.cli import main\nsys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def children_hear_ctrl_c():
    """A shell's background job ignores SIGINT, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def wait_until(process, has_happened):
    while not has_happened():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def size(path):
    return path.stat().st_size if path.exists() else 0


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken():
    return js.run_trials(js.load("gallium"), POINTS, trials=TRIALS).delta_chi2[...]


@pytest.fixture
def calls(monkeypatch):
    """The first packet of every call that this process computes."""
    starts, compute = [], TrialsJob.__call__
    monkeypatch.setattr(
        TrialsJob, "__call__", lambda job, start: starts.append(start) or compute(job, start)
    )
    return starts


@pytest.mark.slow
def test_trials_survive_a_full_disk_ctrl_c_and_a_kill(tmp_path, calls, capsys):
    arguments, log = [*WILKS, "--out", str(tmp_path)], tmp_path / "trials" / "null.log"
    # The log takes 5 bytes a trial and the temporary file 4, so the log meets the limit first.
    with command(
        arguments, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000,) * 2)"
    ) as full:
        assert full.wait() == 2
        assert full.stderr.read().splitlines()[-1].startswith("error: ")
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        # Four devices share the calls of the run that is killed.
        prelude = "import jax; jax.config.update('jax_num_cpu_devices', 4)"
        with command(arguments, prelude * (number == signal.SIGKILL)) as process:
            wait_until(process, lambda before=size(log): size(log) > before + 100_000)  # noqa: B008
            process.send_signal(signal.SIGSTOP)
            assert main(arguments) == 2
            assert "another run is writing" in capsys.readouterr().err
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            assert process.wait() == status
            assert "Traceback" not in process.stderr.read()

    kept = size(log) // (64 * 5)
    assert main(arguments) == 0
    assert kept - 1024 - 1 <= calls[0] <= kept
    whole = js.run_trials(js.load("gallium"), trials=400_000)
    np.testing.assert_array_equal(js.load_result(tmp_path)["global"].values, whole.delta_chi2)

    calls.clear()
    assert main([*arguments, "--trials", "450000"]) == 0
    assert js.load_result(tmp_path)["global"].trials.per_point == 450_000
    assert max(calls) * 64 > 400_000
    assert len(calls) < 6
    before = contents(tmp_path)
    assert main(arguments) == 2
    assert contents(tmp_path) == before


def test_a_store_extends_mends_a_damaged_chunk_and_refuses_other_runs(tmp_path, unbroken, calls):
    gallium = js.load("gallium")
    js.run_trials(gallium, POINTS, trials=20_000, store=tmp_path)
    before = contents(tmp_path)
    for other, key in (
        ({"seed": 1}, "seed"),
        ({"experiment": js.load("best")}, "experiments"),
        ({"point": js.NULL}, "points"),
    ):
        with pytest.raises(js.InputError, match=rf"different run \({key}"):
            js.run_trials(**{"experiment": gallium, "point": POINTS} | other, store=tmp_path)
    assert contents(tmp_path) == before

    with (tmp_path / "trials.log").open("r+b") as log:
        log.seek(-100, os.SEEK_END)
        log.write(b"damage")
    calls.clear()
    np.testing.assert_array_equal(
        js.run_trials(gallium, POINTS, trials=TRIALS, store=tmp_path).delta_chi2, unbroken
    )
    assert min(calls) == 3 * 256


def test_store_format_1_opens(tmp_path, calls):
    fixture = Path(__file__).parent / "fixtures" / "store_v1"
    (tmp_path / "trials.log").write_bytes((fixture / "trials.log").read_bytes())
    (tmp_path / "store.json").write_bytes((fixture / "store.json").read_bytes())
    stored = js.run_trials(js.load("gallium"), trials=128, store=tmp_path)
    assert not calls
    np.testing.assert_allclose(
        stored.delta_chi2, js.run_trials(js.load("gallium"), trials=128).delta_chi2, atol=0.01
    )


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_trials(tmp_path, unbroken, monkeypatch):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        victims, append = [next(iter(client.run(os.getpid).values()))], js.runs.store.Log.append

        def append_then_kill(log, *arguments):
            append(log, *arguments)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(js.runs.store.Log, "append", append_then_kill)
        monkeypatch.setattr(TrialsJob, "__call__", lambda *_: pytest.fail("it ran here"))
        trials = js.run_trials(
            js.load("gallium"),
            POINTS,
            trials=TRIALS,
            store=tmp_path,
            client=cluster.scheduler_address,
        )
    assert not victims
    np.testing.assert_array_equal(trials.delta_chi2, unbroken)


@pytest.mark.slow
def test_killed_simulations_resume(tmp_path, capsys):
    arguments, partial = (
        ["simulate", "best", "-n", "1500000", "--out", str(tmp_path)],
        tmp_path / "result.h5.partial",
    )

    def rows_written():
        if not partial.exists():
            return 0
        with h5py.File(partial, "r", locking=False) as file:
            return file["rows_written"][0]

    with command(arguments) as process:
        wait_until(process, rows_written)
    assert 0 < rows_written() < 1_500_000
    before = partial.read_bytes()
    assert main([*arguments, "--seed", "1"]) == 2
    assert "other settings" in capsys.readouterr().err
    assert partial.read_bytes() == before
    assert main(arguments) == 0
    whole = js.simulate(js.load("best"), tmp_path / "whole.h5", 1_500_000)
    np.testing.assert_equal(
        js.load_result(tmp_path).read(0, whole.count), whole.read(0, whole.count)
    )


@pytest.mark.slow
def test_killed_training_resumes_to_the_same_weights(tmp_path, capsys):
    options = {"method": "dnre", "summary": "plain", "epochs": 6, "width": 8}
    arguments = [
        "train",
        "best",
        *(f"--{k}={v}" for k, v in options.items()),
        "--out",
        str(tmp_path),
    ]

    def epochs_done():
        return sum(
            len(js.load_result(p).estimator.training_loss) for p in tmp_path.glob("checkpoint-*.h5")
        )

    prelude = "from jaxsterile.neural import training; training._SECONDS_BETWEEN_CHECKPOINTS = 0"
    with command(arguments, prelude) as process:
        wait_until(process, epochs_done)
    assert 0 < epochs_done() < 6
    (checkpoint,) = tmp_path.glob("checkpoint-*.h5")
    with pytest.raises(js.InputError, match="another 'seed'"):
        js.train(js.load("best"), **options, seed=1, checkpoint=checkpoint)
    assert main(arguments) == 0
    assert "Resuming" in capsys.readouterr().err
    np.testing.assert_equal(
        js.load_result(tmp_path).weights, js.train(js.load("best"), **options).weights
    )
