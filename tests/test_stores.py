"""A store touches only its own files, and never hands back damaged ones. No kernel is needed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxsterile as js
from jaxsterile.runs.runner import running
from jaxsterile.runs.store import StoreFolder, clear_for

FIXTURES = Path(__file__).parent / "fixtures"
RUN = {"analysis": "fit", "seed": 0}
OTHER_RUN = RUN | {"seed": 1}
MIXTURE = np.arange(6.0).reshape(2, 3)
USERS_FILES = {
    "notes.log": b"Monday: ran the fit\n",
    "mine.npy": b"an array",
    "sides.log": b"a name of ours, but of another analysis\n",
    "grid_ee.log": b"a name of ours, but it holds text\n",
}


class Counting:
    """A job whose records are their own numbers."""

    size = 4
    dtype = np.dtype("<i4")

    def __init__(self):
        self.starts = []

    def prepare(self):
        pass

    def __call__(self, start):
        self.starts.append(start)
        return np.arange(start, start + self.size, dtype=self.dtype)


def run(folder, identity=RUN, mixture=MIXTURE):
    """Run as a fit does, and return the mixture and the names of the logs that had work to do."""
    jobs = {"null": Counting(), "tail": Counting()}
    with running(identity, False, folder, None) as runner:
        null = [chunk for chunk, _ in runner.chunks("null", jobs["null"], 8)]
        stored = runner.once("mixture", lambda: mixture)
        tail = [chunk for chunk, _ in runner.chunks("tail", jobs["tail"], 8)]
    np.testing.assert_array_equal(np.concatenate(null + tail), [*range(8)] * 2)
    return stored, [name for name, job in jobs.items() if job.starts]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


def add_files(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


def as_format_1(folder):
    (folder / "store.json").write_text(json.dumps({"format_version": 1, **RUN}))


def with_damaged_record(folder):
    (folder / "store.json").write_bytes((folder / "store.json").read_bytes()[:40])


def flipped(content, byte):
    return content[:byte] + bytes([content[byte] ^ 1 << byte % 8]) + content[byte + 1 :]


@pytest.mark.parametrize("change", [lambda _: None, as_format_1, with_damaged_record])
def test_overwriting_removes_only_the_stores_own_files(tmp_path, change):
    run(tmp_path)
    change(tmp_path)
    add_files(tmp_path, USERS_FILES)
    clear_for(tmp_path, OTHER_RUN)
    assert contents(tmp_path) == USERS_FILES
    assert run(tmp_path, OTHER_RUN)[1] == ["null", "tail"]
    assert USERS_FILES.items() <= contents(tmp_path).items()


def test_format_1_resumes_and_lists_only_its_own_files(tmp_path):
    run(tmp_path)
    as_format_1(tmp_path)
    add_files(tmp_path, USERS_FILES)
    stored, computed = run(tmp_path, mixture=-MIXTURE)
    np.testing.assert_array_equal(stored, MIXTURE)
    assert not computed
    assert set(StoreFolder.read(tmp_path).files) == {"mixture.npy", "null.log", "tail.log"}


def test_the_released_store_of_format_1_is_overwritten_safely(tmp_path):
    shutil.copytree(FIXTURES / "store_v1", tmp_path, dirs_exist_ok=True)
    own = USERS_FILES | {"mixture.npy": b"no analysis but a fit or a tail has this one"}
    add_files(tmp_path, own)
    clear_for(tmp_path, RUN)
    assert contents(tmp_path) == own


def test_format_2_opens(tmp_path):
    shutil.copytree(FIXTURES / "store_v2", tmp_path, dirs_exist_ok=True)
    stored, computed = run(tmp_path, mixture=-MIXTURE)
    np.testing.assert_array_equal(stored, MIXTURE)
    assert not computed


@pytest.mark.parametrize("name", ["null.log", "mixture.npy", "store.json"])
def test_a_users_file_in_the_way_is_neither_adopted_nor_changed(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    for identity in (RUN, OTHER_RUN):
        with pytest.raises(js.InputError, match=f"{name} is not .* store"):
            clear_for(tmp_path, identity)
            run(tmp_path, identity)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize("name", ["store.json", "mixture.npy"])
def test_a_flipped_bit_is_named_as_damage(tmp_path, name):
    run(tmp_path)
    whole = (tmp_path / name).read_bytes()
    for byte in range(len(whole)):
        (tmp_path / name).write_bytes(flipped(whole, byte))
        with pytest.raises(js.InputError, match=f"{name} is damaged"):
            run(tmp_path)


def test_a_flipped_bit_in_a_log_is_computed_again(tmp_path):
    run(tmp_path)
    whole = (tmp_path / "null.log").read_bytes()
    for byte in range(len(whole)):
        (tmp_path / "null.log").write_bytes(flipped(whole, byte))
        assert run(tmp_path)[1] == ["null"]


@pytest.mark.parametrize(("again", "computed"), [(MIXTURE, []), (-MIXTURE, ["tail"])])
def test_a_replaced_array_keeps_its_trials_only_if_it_is_the_same(tmp_path, again, computed):
    run(tmp_path)
    (tmp_path / "mixture.npy").write_bytes(b"")
    clear_for(tmp_path, RUN)
    stored, names = run(tmp_path, mixture=again)
    np.testing.assert_array_equal(stored, again)
    assert names == computed


def test_a_cut_array_of_format_1_is_named_and_replaced(tmp_path):
    run(tmp_path)
    as_format_1(tmp_path)
    (tmp_path / "mixture.npy").write_bytes((tmp_path / "mixture.npy").read_bytes()[:-5])
    with pytest.raises(js.InputError, match=r"mixture\.npy is damaged"):
        run(tmp_path)
    clear_for(tmp_path, RUN)
    np.testing.assert_array_equal(run(tmp_path)[0], MIXTURE)


def test_a_newer_store_is_left_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxsterile.runs.store.STORE_VERSION", 99)
        run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(js.InputError, match="newer jaxsterile"):
        clear_for(tmp_path, OTHER_RUN)
    assert contents(tmp_path) == before


def test_a_store_is_a_path():
    with pytest.raises(js.InputError, match="store must be a path, not bool"):
        run(True)
