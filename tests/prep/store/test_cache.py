"""A damaged entry is never used, and a whole one is never lost."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from llm_support import project_fixture  # noqa: F401

from dataset_prep.errors import InputError
from dataset_prep.store.cache import Cache
from dataset_prep.store.prepared import read_vectors

ENTRIES = {f"key {number}": np.random.default_rng(number).bytes(1536) for number in range(60)}


def opened(path):
    return Cache(path, lambda value: value in ENTRIES.values())


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def to_version_1(path):
    execute(path, "ALTER TABLE entries DROP COLUMN checksum; PRAGMA user_version = 1; VACUUM")


def found_then_mended(path):
    with opened(path) as cache:
        found = {key: value for key in ENTRIES if (value := cache.get(key)) is not None}
        cache.put({key: value for key, value in ENTRIES.items() if key not in found})
    with opened(path) as cache:
        assert {key: cache[key] for key in ENTRIES} == ENTRIES
    return found


@pytest.fixture
def path(tmp_path):
    with opened(tmp_path / "cache.sqlite") as cache:
        cache.put(ENTRIES)
    return tmp_path / "cache.sqlite"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("cut", [1000, 4096, 10_000])
def test_a_file_cut_short_loses_only_its_end(path, cut, version):
    if version == 1:
        to_version_1(path)
    path.write_bytes(path.read_bytes()[:-cut])
    found = found_then_mended(path)
    assert found.items() <= ENTRIES.items() and len(found) >= 50


def test_flipped_bytes_never_give_a_wrong_value(path):
    whole, lost = path.read_bytes(), 0
    # Page headers, where a flip misleads SQLite itself, and places at random.
    places = [page + offset for page in range(4096, 5 * 4096, 4096) for offset in (0, 4, 9, 4095)]
    for place in [*places, *np.random.default_rng(0).integers(4096, len(whole), 20)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :])
        with opened(path) as cache:
            values = {key: cache.get(key) for key in ENTRIES}
        assert all(value in (None, ENTRIES[key]) for key, value in values.items())
        lost += None in values.values()
    assert lost > 10


def test_entries_without_checksums_are_kept_and_then_get_them(path):
    to_version_1(path)
    assert found_then_mended(path) == ENTRIES
    execute(path, "UPDATE entries SET value = (SELECT value FROM entries WHERE key = 'key 0')")
    assert list(found_then_mended(path)) == ["key 0"]


@pytest.mark.parametrize("script", ["CREATE TABLE mine (a)", "CREATE TABLE entries (a)", None])
def test_a_users_file_of_that_name_is_left_as_it_is(tmp_path, script):
    path = tmp_path / "cache.sqlite"
    execute(path, script) if script else path.write_text("My own notes. " * 100)
    before = path.read_bytes()
    with pytest.raises(InputError, match="is not a cache of Multi-TAP's"):
        opened(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_full_disk_is_a_short_error_and_loses_nothing(path):
    with opened(path) as cache, pytest.raises(InputError, match="disk is full"):
        cache._database.execute("PRAGMA max_page_count = 1")
        cache.put({"more": bytes(100_000)})
    assert found_then_mended(path) == ENTRIES


def test_of_an_earlier_releases_caches_only_the_damaged_entries_are_asked_again(project):
    _, games = project.prepare()
    expected, folder = np.array(read_vectors(games)[0].table), project.settings().cache_path
    for name in ("replies.sqlite", "vectors.sqlite"):
        to_version_1(folder / name)
        execute(folder / name, "UPDATE entries SET value = zeroblob(length(value)) WHERE rowid = 5")
    for name in ("books", "games"):
        (project.folder / "prepared" / name / "personas.jsonl").unlink()
    project.server.calls.clear()
    project.prepare()
    chat, embedding = project.server.calls
    assert "messages" in chat and len(embedding["input"]) == 1
    np.testing.assert_array_equal(read_vectors(games)[0].table, expected)
