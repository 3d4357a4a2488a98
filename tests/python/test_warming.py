"""What large transfers leave in the page cache."""

import mmap
import os
import time
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from samples import MiB
from warming import wait_until_warm

DATA = np.random.default_rng(0).bytes(33 * MiB + 123)
PAGE = mmap.PAGESIZE
# Warming takes 16 MiB at a time. Other tests have a small file, as it is written and synced.
several_steps = pytest.mark.parametrize("cold", [18 * MiB + 123], indirect=True, ids=["18MiB"])


@pytest.fixture
def cold(tmp_path, request):
    diagnosis = hr.diagnose(tmp_path)
    if not diagnosis.direct or diagnosis.file_system not in ("ext4", "xfs", "btrfs", "overlay"):
        pytest.skip("the temporary folder is not on a local disk with O_DIRECT")
    path = tmp_path / "cold.bin"
    path.write_bytes(DATA[: getattr(request, "param", 2 * MiB + 123)])
    hr.page_cache.evict(path)
    wait_until_warm()
    return path


def read(path, size=None, offset=0, **options):
    """Returns the routes taken."""
    out = bytearray(size or os.path.getsize(path))
    with hr.record() as report, hr.open(path, **options) as file:
        file.read(out, offset=offset)
    assert out == DATA[offset : offset + len(out)]
    return set(report.routes)


def cached(path):
    return hr.page_cache.resident(path).cached_pages


def is_cached(path):
    pages = hr.page_cache.resident(path)
    return pages.cached_pages == pages.total_pages


@several_steps
def test_a_cold_file_is_read_directly_and_cached_for_the_next_process(cold, python):
    before = hr.stats()
    assert read(cold) == {"direct"}
    wait_until_warm()
    assert is_cached(cold)
    after = hr.stats()
    assert after.bytes_warmed - before.bytes_warmed == cached(cold) * PAGE
    assert after.bytes_read - before.bytes_read == cold.stat().st_size
    assert str(cold) not in Path("/proc/self/maps").read_text()
    code = "import sys, headrace as hr; print(hr.diagnose(sys.argv[1]).read.route)"
    assert python(code, cold).stdout == "buffered\n"
    assert read(cold) == {"buffered"}


@pytest.mark.parametrize(
    ("cold", "offset", "size"),
    [(20 * MiB, MiB + 5, 17 * MiB), (6 * MiB, 2 * MiB, 2 * MiB), (2 * MiB, 1, MiB)],
    indirect=["cold"],
)
def test_only_what_was_read_is_warmed(cold, offset, size):
    assert read(cold, size, offset) == {"direct"}
    wait_until_warm()
    assert hr.page_cache.resident(cold, offset, size) == (cached(cold), cached(cold))


def test_a_relative_name_and_a_link_lead_to_the_file(cold, monkeypatch):
    monkeypatch.chdir(cold.parent)
    os.symlink(cold.name, "link")
    read("link")
    os.unlink("link")
    monkeypatch.chdir("/")
    wait_until_warm()
    assert is_cached(cold)


@pytest.mark.parametrize("settings", [{"route": "direct"}, {"warm_cache": "off"}], ids=str)
def test_a_named_route_and_the_setting_leave_a_file_cold(cold, settings):
    hr.config.set(**settings)
    assert read(cold) == read(cold) == {"direct"}
    with hr.record() as report, hr.open(cold, "r+") as file:
        file.write(DATA[: 2 * MiB])
    assert report.routes == {"direct": 2 * MiB}
    wait_until_warm()
    assert cached(cold) == 0


def test_a_file_larger_than_memory_stays_cold(cold):
    os.truncate(cold, PAGE * os.sysconf("SC_PHYS_PAGES"))
    hr.page_cache.evict(cold)
    assert read(cold, 2 * MiB) == read(cold, 2 * MiB) == {"direct"}
    with hr.record() as report, hr.open(cold, "r+") as file:
        file.write(DATA[: 2 * MiB])
    assert report.routes == {"direct": 2 * MiB}
    wait_until_warm()
    assert cached(cold) == 0


@several_steps
@pytest.mark.parametrize("begun", [False, True])
def test_evicting_cancels_warming(cold, begun):
    read(cold)
    while begun and not cached(cold) and hr.stats().bytes_to_warm:
        time.sleep(0.001)
    hr.page_cache.evict(cold)
    assert hr.stats().bytes_to_warm == cached(cold) == 0
    assert read(cold) == {"direct"}


def test_the_files_of_a_batch_beyond_the_descriptor_limit_are_warmed(cold, python):
    paths = [cold.with_name(str(number)) for number in range(8)]
    for path in paths:
        path.write_bytes(DATA[:MiB])
        hr.page_cache.evict(path)
    code = """
        import resource, sys, headrace as hr
        from warming import wait_until_warm
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        batch = hr.Batch()
        for path in sys.argv[1:]:
            batch.read(path, bytearray(1 << 20))
        assert set(batch.submit().report.routes) == {"direct"}
        wait_until_warm()
    """
    python(code, *paths)
    assert all(map(is_cached, paths))


@pytest.mark.parametrize("size", [2 * MiB, len(DATA)])
def test_an_unsynced_write_is_cached_and_an_atomic_one_is_not(cold, size):
    if size > 32 * MiB and hr.diagnose(cold).file_system == "overlay":
        pytest.skip("overlayfs cannot start write-back early, so a large file is written directly")
    with hr.record() as report, hr.open(cold, "w") as file:
        file.write(DATA[:size])
    assert report.routes == {"buffered": size}
    assert report.reasons == ["buffered: the write fits in the page cache"]
    assert is_cached(cold)
    hr.page_cache.evict(cold)
    assert read(cold, size, route="direct") == {"direct"}

    with hr.record() as report, hr.open(cold, "w", atomic=True) as file:
        file.write(DATA[:size])
    assert report.routes["direct"] == size - size % PAGE
    assert cached(cold) <= 1


@pytest.mark.parametrize("shard_bytes", [None, 2 * MiB])
def test_a_save_is_direct_whether_or_not_it_has_shards(cold, shard_bytes):
    tensors = {"a": DATA[: 2 * MiB], "b": DATA[: 2 * MiB]}
    place = cold.parent / ("saved" if shard_bytes else "saved.safetensors")
    with hr.record() as report:
        hr.safetensors.save(tensors, place, shard_bytes=shard_bytes)
    assert report.routes["direct"] >= 4 * MiB - 4 * PAGE
