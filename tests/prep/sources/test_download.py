"""Downloads, from a server on loopback."""

import io
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from types import SimpleNamespace

import click
import pytest
from data_support import split, users

from dataset_prep.errors import InputError
from dataset_prep.sources.amazon.download import ensure_files
from dataset_prep.sources.amazon.paper import ELEC, HOME
from dataset_prep.sources.amazon.synth import write_synthetic
from recbole_multitap.runs.settings import load_settings

REVIEWS = f"{ELEC}.csv.gz"


class Mirror(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        server, name = self.server, PurePosixPath(self.path).name
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.requests.append((self.command, self.path, start))
        if name not in server.files:
            self.send_error(404)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.files[name]) - start))
        self.end_headers()
        if with_body:
            self.wfile.write(server.files[name][start : server.breaks_at(start)])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    paths = write_synthetic(folder, [ELEC, HOME], 2000, rating_only=True, compress=True)
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture
def mirror(published, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requests = dict(published), []
        server.resumes, server.breaks_at = True, lambda start: None
        server.raw = tmp_path / "raw"
        server.settings = {
            "amazon_url": f"http://127.0.0.1:{server.server_port}/",
            "raw_dir": server.raw,
            "data_path": tmp_path / "prepared",
            "download": True,
            "show_progress": False,
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(mirror, **changes):
    ensure_files(load_settings("elec_home", mirror.settings | changes))


def arrived(mirror):
    return {path.name: path.read_bytes() for path in mirror.raw.glob("[!.]*.gz")}


def test_from_nothing_to_a_split_and_then_no_more_requests(mirror, published, capsys):
    assert users(split(mirror.settings, {"show_progress": True}, preset="elec_home")[1])
    assert arrived(mirror) == published
    assert f"{REVIEWS}: 100%" in capsys.readouterr().err
    paths = {path for _, path, _ in mirror.requests}
    assert f"/benchmark/0core/rating_only/{REVIEWS}" in paths
    assert f"/raw/meta_categories/meta_{HOME}.jsonl.gz" in paths
    mirror.requests.clear()
    fetch(mirror)
    assert mirror.requests == []


@pytest.mark.parametrize("download", [None, False])
def test_without_consent_nothing_is_sent(mirror, published, download):
    with pytest.raises(InputError) as refusal:
        fetch(mirror, download=download)
    for expected in (*published, str(mirror.raw), "--download=true", "multitap synth", "=demo"):
        assert expected in str(refusal.value)
    assert mirror.requests == [] and not mirror.raw.exists()


def test_a_terminal_is_asked(mirror, published, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    answers = [False, True]
    monkeypatch.setattr(sys, "stdin", Terminal())
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(click, "confirm", lambda *_, **__: answers.pop(0))
    with pytest.raises(InputError, match="missing"):
        fetch(mirror, download=None)
    assert mirror.requests == []
    fetch(mirror, download=None)
    assert arrived(mirror) == published


def test_connections_that_keep_breaking_still_finish(mirror, published):
    mirror.breaks_at = lambda start: start + 3000
    fetch(mirror)
    assert arrived(mirror) == published
    starts = [at for verb, path, at in mirror.requests if verb == "GET" and REVIEWS in path]
    assert starts == list(range(0, len(published[REVIEWS]), 3000))


@pytest.mark.parametrize("resumes", [True, False])
def test_the_next_run_picks_up_an_interrupted_download(mirror, published, resumes):
    mirror.resumes, mirror.breaks_at = resumes, lambda start: 5000
    with pytest.raises(InputError, match=r"(?s)ended after 5,000.*again to resume"):
        fetch(mirror)
    assert arrived(mirror) == {}
    mirror.breaks_at, mirror.requests = lambda start: None, []
    fetch(mirror)
    assert arrived(mirror) == published
    assert next(at for verb, _, at in mirror.requests if verb == "GET") == 5000 * resumes


def test_a_corrupt_archive_is_not_kept(mirror, published):
    whole = published[REVIEWS]
    mirror.files[REVIEWS] = whole[:6000] + bytes(8) + whole[6008:]
    with pytest.raises(InputError, match=f"{REVIEWS} arrived damaged"):
        fetch(mirror)
    assert list(mirror.raw.glob("*.gz")) == []
    mirror.files[REVIEWS] = whole
    fetch(mirror)
    assert arrived(mirror) == published


def test_a_full_disk_or_an_unknown_category_stops_before_any_body(mirror, monkeypatch):
    with pytest.raises(InputError, match=r"Tois.csv.gz answered 404.*spelled"):
        fetch(mirror, **{"target_domain.amazon": "Tois"})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match=r"needs .* MB.*set raw_dir"):
        fetch(mirror)
    assert {verb for verb, _, _ in mirror.requests} == {"HEAD"}


def test_with_no_network_the_message_lists_the_files(mirror):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(InputError, match=f"(?s)download failed.*{REVIEWS}.*multitap synth"):
        fetch(mirror)


def test_an_older_release_is_not_downloaded(mirror):
    with pytest.raises(InputError, match=f"lacks {ELEC}.csv or .*only the 2023 release"):
        fetch(mirror, **{"source_domain.amazon_release": 2018})
    assert mirror.requests == []


def test_a_file_that_the_user_adds_meanwhile_stays(mirror):
    def add_own_copy(start):
        (mirror.raw / REVIEWS).write_bytes(b"mine")

    mirror.breaks_at = add_own_copy
    with pytest.raises(InputError, match="is not replaced"):
        fetch(mirror)
    assert arrived(mirror) == {REVIEWS: b"mine"}
