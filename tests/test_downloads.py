"""The downloader, against a server on loopback."""

import dataclasses
import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.experiments import files
from jaxsterile.experiments.files import Release

CONTENT = {"a.txt": b"1, 2\n", "b.txt": b"3, 4\n"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSTERILE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            body = httpd.content.get(self.path[1:])
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.content = [], dict(CONTENT)
        hashes = {name: hashlib.sha256(body).hexdigest() for name, body in CONTENT.items()}
        httpd.release = Release(
            "toy", "A toy", "toy", f"http://127.0.0.1:{httpd.server_port}/", hashes
        )
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_downloads_once_and_then_writes_nothing(server):
    folder = server.release.fetch()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == CONTENT
    changed = folder.stat().st_mtime_ns
    server.release.fetch()
    assert len(server.requests) == 2
    assert folder.stat().st_mtime_ns == changed


@pytest.mark.parametrize(("body", "cause"), [(b"other", "wrong SHA-256"), (None, "answered 404")])
def test_a_bad_download_leaves_no_file(server, body, cause):
    server.content["b.txt"] = body
    with pytest.raises(js.DataUnavailableError, match=f"b.txt.*{cause}.*put the files"):
        server.release.fetch()
    assert [path.name for path in server.release.directory.iterdir()] == ["a.txt"]


def test_a_changed_file_is_reported_and_kept(server):
    path = server.release.fetch() / "a.txt"
    path.write_text("my edit")
    with pytest.raises(js.DataUnavailableError, match=r"a\.txt is not the published file"):
        server.release.fetch()
    assert path.read_text() == "my edit"


def test_an_unwritable_folder_is_named(server, tmp_path):
    (tmp_path / "toy").write_text("a file where the folder should be")
    with pytest.raises(js.DataUnavailableError, match="cannot be written"):
        server.release.fetch()


def test_offline_there_is_no_fit_without_the_experiment(server, tmp_path, monkeypatch, capsys):
    with socket.socket() as silent:  # Bound but not listening, so connections are refused.
        silent.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        offline = dataclasses.replace(Release.named("prospect"), base_url=address)
        monkeypatch.setattr(Release, "named", lambda name: offline)
        assert main(["fit", "nue", "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no connection" in line
    assert str(tmp_path / "prospect") in line
    assert not (tmp_path / "out").exists()


def test_data_command_lists_and_downloads(server, monkeypatch, capsys):
    monkeypatch.setattr("jaxsterile.cli.listings.releases", lambda: {"toy": server.release})
    assert main(["data"]) == main(["data", "--files"]) == 0
    listing = capsys.readouterr().out
    assert "missing" in listing
    assert f"{server.release.base_url}a.txt" in listing
    assert not server.requests
    assert main(["data", "toy"]) == 0
    assert "ready" in capsys.readouterr().out


def test_every_release_is_pinned_to_a_commit_and_to_hashes():
    for release in files.releases().values():
        assert len(release.base_url.split("/")[5]) == 40
        assert {len(each) for each in release.sha256.values()} == {64}
