"""hf:// and the files that huggingface_hub has downloaded."""

import errno
import os
import pickle
import sys

import pytest

import headrace as hr
from hub_samples import (
    DATA,
    TREE,
    all_of,
    cache_fixture,
    contents,
    fill_cache,
    hub_fixture,
    listing,
    load,
    model_fixture,
    vendor_fixture,
)

pytestmark = pytest.mark.timeout(120)

cache, hub, model, vendor = cache_fixture, hub_fixture, model_fixture, vendor_fixture


def state_of(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def test_huggingface_hubs_cache_is_read_in_place(hub, vendor, model, cache, monkeypatch):
    commit = hub.commit("o/r", model(1) | TREE | {"left/out.bin": b"out"})
    vendor("""
        hf.snapshot_download("o/r", ignore_patterns="left/*")
    """)
    expected = [listing(f"hf://o/r/{f}", deep) for f in ("", "b") for deep in (False, True)]
    assert ("left/out.bin", 3, False) in expected[1]
    assert ("d", 0, True) in expected[2]
    before = state_of(cache)
    hub.seen.clear()
    assert load("hf://o/r") == load(f"hf://o/r@{commit}") == all_of(1)
    assert {request.kind for request in hub.seen} <= {"revision"}
    assert contents("hf://o/r/left/out.bin") == b"out"

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.seen.clear()
    assert load("hf://o/r") == all_of(1)
    for name, code in {"left/out.bin": errno.ENETUNREACH, "no.bin": errno.ENOENT}.items():
        with pytest.raises(OSError, match=name) as caught:
            hr.open(f"hf://o/r/{name}")
        assert caught.value.errno == code
    assert hub.seen == []
    assert state_of(cache) == before

    monkeypatch.delenv("HF_HUB_OFFLINE")
    blob = (cache / "models--o--r" / "snapshots" / commit / "b/d/e f#?%.bin").resolve()
    blob.chmod(0o644)
    os.truncate(blob, 1)
    assert contents("hf://o/r/b/d/e f#?%.bin") == b"eee"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache / "none"))
    assert expected == [listing(f"hf://o/r/{f}", deep) for f in ("", "b") for deep in (False, True)]


def test_cached_files_take_a_local_route_unless_remote_is_named(hub, cache):
    fill_cache(cache, hub.commit("o/r", {"a.bin": DATA}), {"a.bin": DATA})
    out = bytearray(len(DATA))
    future = hr.Batch().read("hf://o/r/a.bin", out).submit()
    future.result()
    assert out == contents("hf://o/r/a.bin") == DATA
    assert "remote" not in str(future.report)
    assert hub.count("resolve", "link") == 0
    assert contents("hf://o/r/a.bin", route="remote") == DATA
    assert hub.count("link") > 0


def test_an_old_commit_in_the_cache_is_used_only_offline(hub, cache, model, monkeypatch):
    folder = fill_cache(cache, old := hub.commit("o/r", model(1)), model(1))
    hub.commit("o/r", model(2))
    assert load("hf://o/r") == all_of(2)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.seen.clear()
    assert load("hf://o/r") == all_of(1)
    for name in ("o/r/unknown.bin", "o/r@other/config.json", "o/other/config.json"):
        with pytest.raises(OSError, match="HF_HUB_OFFLINE is set") as caught:
            hr.open(f"hf://{name}")
        assert caught.value.errno == errno.ENETUNREACH
    (folder / ".no_exist" / old).mkdir(parents=True)
    (folder / ".no_exist" / old / "unknown.bin").touch()
    with pytest.raises(FileNotFoundError):
        hr.open("hf://o/r/unknown.bin")
    assert hub.seen == []


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_the_cache_is_found_without_huggingface_hub(hub, tmp_path, monkeypatch, variable, below):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path / "there") if variable == "HOME" else "~/there")
    fill_cache(tmp_path / "there" / below, "0" * 40, TREE)
    assert contents("hf://o/r/a.bin") == b"a"


def test_the_cache_is_where_huggingface_hub_has_it(hub, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", tmp_path / "theirs")
    fill_cache(tmp_path / "theirs", "0" * 40, TREE)
    fill_cache(tmp_path / "mine", "0" * 40, {"a.bin": b"mine"})
    assert contents("hf://o/r/a.bin") == b"a"
    with hr.open("hf://o/r/a.bin", cache_dir=tmp_path / "mine") as file:
        assert file.size == pickle.loads(pickle.dumps(file)).size == 4


def test_verifying_passes_the_cache_by(hub, cache, monkeypatch):
    fill_cache(cache, hub.commit("o/r", TREE), {"a.bin": b"?"})
    assert contents("hf://o/r/a.bin", verify=True) == b"a"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(OSError, match="'verify' does not use the cache"):
        hr.open("hf://o/r/a.bin", verify=True)
