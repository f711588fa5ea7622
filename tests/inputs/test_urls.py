"""Files behind URLs, from a real HTTP server on loopback."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nano import assert_same_histograms, build_fileset, read_branches, write_nanoaod

from tnad_coffea import TnadError, run, score
from tnad_coffea.atomic_write import list_files
from tnad_coffea.errors import SkippedFileWarning
from tnad_coffea.urls import redact_url

SECRET = "s3cr3tvalue"


class RangeHandler(BaseHTTPRequestHandler):
    """Serves `server.path` as /events.root, and answers 503 to the requests numbered in `server.failing_requests`."""

    def do_GET(self):
        self.server.request_count += 1
        if urlsplit(self.path).path != "/events.root":
            return self.send_error(404)
        if self.server.request_count in self.server.failing_requests:
            return self.send_error(503)
        content = Path(self.server.path).read_bytes()
        if match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(match[1]) : int(match[2]) + 1]
        self.send_response(206 if match else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("tnad_coffea.inputs.read_errors.INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setitem(fsspec.config.conf, "http", {"retries": 0})  # so that only our retries are tested
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        server.path = write_nanoaod(tmp_path_factory.mktemp("served") / "events.root", read_branches(stop=40))
        server.address = f"127.0.0.1:{server.server_port}"
        server.request_count = 0
        server.failing_requests = ()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_transient_error_is_retried_when_opening_and_when_reading(server, processor):
    fileset = build_fileset(f"http://{server.address}/events.root")
    expected = run(fileset, processor)
    request_count = server.request_count
    for request_number in (1, request_count // 2, request_count):
        server.request_count = 0
        server.failing_requests = {request_number, request_number + 1}
        assert_same_histograms(run(fileset, processor), expected)


def test_a_persistent_error_ends_the_run_and_a_missing_file_is_not_retried(server, processor):
    with pytest.raises(TnadError, match="no such file"):
        run(f"http://{server.address}/missing.root", processor)
    assert server.request_count <= 3
    server.failing_requests = range(10**6)
    with pytest.raises(TnadError, match="503"):
        run(f"http://{server.address}/events.root", processor)


def test_credentials_reach_no_file_name_content_or_message(server, processor, tmp_path, no_figures):
    url, missing_url = (f"http://user:{SECRET}@{server.address}/{x}.root?token={SECRET}" for x in ("events", "missing"))
    with pytest.warns(SkippedFileWarning) as records:
        results = run([url, missing_url], processor, output=tmp_path / "run", skip_bad_files=True)
    assert list(run(url, processor).datasets) == ["events"]
    assert list(score(url, tmp_path / "friends").values()) == [tmp_path / "friends" / "events.root"]
    with pytest.raises(TnadError) as error:
        run(missing_url, processor)
    assert SECRET not in f"{error.value} {records[0].message} {results.skipped_files}"
    assert not [path for path in list_files(tmp_path) if SECRET.encode() in bytes(path) + path.read_bytes()]


@given(st.text("abz09:@!$%&=+_~", min_size=1), st.sampled_from(["https", "root", "s3"]))
def test_any_password_or_query_is_removed(secret, scheme):
    text = f"Cannot open {scheme}://user:{secret}@host:1094//store/a.root?authz={secret}x (timeout)"
    assert redact_url(text) == f"Cannot open {scheme}://host:1094//store/a.root (timeout)"


def test_globs_and_duplicates_in_urls(tmp_path):
    paths = [write_nanoaod(tmp_path / f"{start}.root", read_branches(start, start + 10)) for start in (0, 10)]
    assert run(f"file://{tmp_path}/*.root", "search").cutflow_counts["events", "all"].value == 20
    with pytest.raises(TnadError, match="listed twice"):
        run([paths[0], f"file://{paths[0]}"], "search")
