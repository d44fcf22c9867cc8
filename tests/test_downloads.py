"""The downloader, against a server on loopback."""

import dataclasses
import hashlib
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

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
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            httpd.requests.append(self.path)
            httpd.connections.add(self.client_address)
            body = httpd.content.get(self.path[1:])
            status, headers = 404 if body is None else 200, {}
            if self.path == "/b.txt" and httpd.refusals:
                status, headers = httpd.refusals.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body or b"")} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests = []
        httpd.connections = set()
        httpd.content = dict(CONTENT)
        httpd.refusals = []  # The status and the headers of the first answers for b.txt.
        hashes = {name: hashlib.sha256(body).hexdigest() for name, body in CONTENT.items()}
        httpd.release = Release(
            "toy", "A toy", "toy", f"http://127.0.0.1:{httpd.server_port}/", hashes
        )
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture(autouse=True)
def waits_s(monkeypatch):
    """The waits between retries, which are noted and not waited."""
    waits = []
    monkeypatch.setattr(
        "urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time)
    )
    return waits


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


@pytest.mark.parametrize("status", [429, 503])
def test_one_connection_waits_as_asked_up_to_a_minute(server, waits_s, status):
    server.refusals = [(status, {"Retry-After": seconds}) for seconds in (7, 86_400)]
    server.refusals.append((status, {}))
    assert (server.release.fetch() / "b.txt").read_bytes() == CONTENT["b.txt"]
    assert waits_s == [7, 60, 8]
    assert len(server.connections) == 1


@pytest.mark.parametrize(("status", "cause"), [(429, "limits the rate"), (503, "answered 503")])
def test_after_lasting_refusals_running_again_resumes(server, status, cause):
    server.refusals = [(status, {"Retry-After": 1})] * 6
    with pytest.raises(js.DataUnavailableError, match=f"{cause}.*Running again resumes"):
        server.release.fetch()
    server.requests.clear()
    server.release.fetch()
    assert server.requests == ["/b.txt"]


def test_a_download_that_is_cut_short_leaves_no_file(server):
    server.refusals = [(200, {"Content-Length": 1000, "Connection": "close"})]
    with pytest.raises(js.DataUnavailableError, match="cut short"):
        server.release.fetch()
    assert [path.name for path in server.release.directory.iterdir()] == ["a.txt"]


def test_a_failure_of_tls_is_named(server, waits_s):
    address = server.release.base_url.replace("http:", "https:")  # The server speaks no TLS.
    with pytest.raises(js.DataUnavailableError, match="TLS failed"):
        dataclasses.replace(server.release, base_url=address).fetch()
    assert not waits_s


def test_files_are_as_readable_as_the_umask_says(server):
    before = os.umask(0o027)
    try:
        folder = server.release.fetch()
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o640}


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
    # Where an earlier test has set up logging, urllib3's note of its retry comes first.
    line = capsys.readouterr().err.splitlines()[-1]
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
