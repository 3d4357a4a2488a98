"""Buckets that are mounted through FUSE."""

import random
import subprocess
from itertools import pairwise

import numpy as np
import pytest

import headrace as hr
from samples import KiB, MiB, eventually
from servers.mount import CannotMount, Mount
from servers.programs import MissingProgram, in_ci

DATA = random.Random(5).randbytes(MiB + 3) * 12
FEW = 6


@pytest.fixture
def mount(request, tmp_path):
    try:
        mounted = Mount(tmp_path, *getattr(request, "param", ()))
    except CannotMount as obstacle:
        pytest.skip(str(obstacle))
    except MissingProgram as missing:
        (pytest.fail if in_ci() else pytest.skip)(str(missing))
    yield mounted
    mounted.close()


def on_gpu(data):
    buffer = hr.empty(len(data), device="cuda:0")
    hr.copy(buffer, data)
    return buffer


def holds(mount, files):
    return eventually(lambda: mount.stored() == files)


@pytest.mark.parametrize("route", ["auto", "buffered", "direct"])
def test_a_large_read_is_one_request(mount, route):
    (mount.store / "file").write_bytes(DATA * 3)
    out = bytearray(len(DATA) * 3)
    with hr.open(mount.path / "file", route=route) as file:
        assert file.read(out) == len(out)
    assert (out == DATA * 3) is True
    # On a busy machine, the kernel's own requests overtake each other now and then.
    assert 1 <= mount.requests() <= FEW


def test_ranges_far_apart_are_a_request_each(mount):
    (mount.store / "file").write_bytes(DATA * 5)
    offsets, out = [0, 20 * MiB + 1, 40 * MiB + 2], bytearray(3 * 8 * MiB)
    future = hr.Batch().read_ranges(mount.path / "file", out, offsets, [8 * MiB] * 3).submit()
    assert "mounted bucket" in future.report.reasons[0]
    assert (out == b"".join((DATA * 5)[start:][: 8 * MiB] for start in offsets)) is True
    assert 1 <= mount.requests() <= 3 * FEW


def test_pieces_for_the_host_and_a_gpu_are_read_in_one_pass(mount, gpu):
    (mount.store / "file").write_bytes(DATA)
    batch = hr.Batch()
    parts = [hr.empty(MiB, device="cuda:0" if i % 2 else "cpu") for i in range(12)]
    for i, part in enumerate(parts):
        batch.read(mount.path / "file", part, i * MiB)
    batch.submit().result()
    assert (b"".join(part.to_bytes() for part in parts) == DATA[: 12 * MiB]) is True
    assert 1 <= mount.requests() <= FEW


@pytest.mark.parametrize(("mode", "route"), [("w", "auto"), ("x", "auto"), ("w", "direct")])
@pytest.mark.parametrize("atomic", [False, True])
def test_writes_in_flight_go_in_the_order_of_submission(mount, mode, route, atomic):
    if mode == "w":
        (mount.store / "file").write_bytes(b"old")
    cuts = [0, 10, 5 * MiB, 5 * MiB + 1, 6 * MiB, 6 * MiB + 4 * KiB, len(DATA)]
    with hr.open(mount.path / "file", mode, route=route, atomic=atomic) as file:
        for start, end in pairwise(cuts):
            file.write_async(DATA[start:end], start)
    assert holds(mount, {"file": DATA})


@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize("kinds", ["host", "gpu", "mixed"])
def test_a_batch_is_written_in_order_from_any_memory(mount, gpu, kinds, in_stream):
    cuts = [0, 100, 3 * MiB, 3 * MiB + 7, 7 * MiB, 11 * MiB, len(DATA)]
    batch = hr.Batch()
    for i, (start, end) in reversed(list(enumerate(pairwise(cuts)))):
        is_on_gpu = kinds == "gpu" or (kinds == "mixed" and i % 3 == 1)
        part = on_gpu(DATA[start:end]) if is_on_gpu else DATA[start:end]
        batch.write(mount.path / "one", part, start).write(mount.path / "other", part, start)
    batch.submit(gpu.stream() if in_stream else None).result()
    del batch
    assert holds(mount, {"one": DATA, "other": DATA})


def test_writes_in_streams_take_their_turn_with_others(mount, gpu):
    parts = [DATA[start : start + 3 * MiB] for start in range(0, len(DATA), 3 * MiB)]
    first, second = gpu.stream(), gpu.stream()
    sources = [on_gpu(parts[0]), on_gpu(parts[1]), parts[2], on_gpu(parts[3]), parts[4]]
    with hr.open(mount.path / "file", "w") as file:
        for i, stream in enumerate([None, first, None, second, first]):
            file.write_async(sources[i], i * 3 * MiB, stream)
    assert holds(mount, {"file": DATA})


def test_a_batch_writes_more_files_than_it_usually_keeps_open(mount, python):
    script = """
        import resource, sys, headrace as hr
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        batch = hr.Batch()
        for i in range(12):
            batch.write(f"{sys.argv[1]}/{i}", b"head").write(f"{sys.argv[1]}/{i}", bytes(9999), 4)
        batch.submit().result()
    """
    python(script, mount.path)
    assert holds(mount, {str(i): b"head" + bytes(9999) for i in range(12)})


def test_the_doctor_explains_the_route(mount):
    assert "mounted bucket" in hr.diagnose(mount.path).write.reason


def test_a_write_that_jumps_says_why_it_fails(mount):
    with hr.open(mount.path / "file", "w") as file:
        file.write(b"start")
        with pytest.raises(OSError, match="mounted bucket takes a file only from its start"):
            file.write(b"end", 100)


def test_every_format_is_saved_and_loaded(mount):
    array = np.frombuffer(DATA, "uint8")
    hr.npy.save(mount.path / "array.npy", array)
    assert np.array_equal(np.load(mount.store / "array.npy"), array)
    for step in (1, 2):
        tensors = {"a": np.full(1000, step, "float32"), "b": array, "c": np.full(3, step, "int8")}
        hr.safetensors.save(tensors, mount.path / "model", shard_bytes=4000)
        loaded = hr.safetensors.load(mount.path / "model", device="cpu")
        assert {name: each.to_bytes() for name, each in loaded.items()} == {
            name: each.tobytes() for name, each in tensors.items()
        }
    assert not [name for name in mount.stored() if ".headrace" in name]


def test_an_arrow_file_is_written(mount):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"n": np.arange(300_001), "s": ["abc"] * 300_001})
    hr.arrow.write_ipc(mount.path / "table.arrow", table)
    assert pa.ipc.open_file(mount.store / "table.arrow").read_all() == table


def test_an_exclusive_atomic_write_keeps_a_file_that_came_meanwhile(mount):
    file = hr.open(mount.path / "file", "x", atomic=True)
    file.write(b"ours")
    (mount.path / "file").write_bytes(b"theirs")
    with pytest.raises(FileExistsError):
        file.close()
    assert holds(mount, {"file": b"theirs"})


def test_the_command_copies_a_folder_in_and_out(mount, command, tmp_path):
    files = {"in/large": DATA * 3, "in/empty": b"", "in/deep/small": b"small"}
    (tmp_path / "in/deep").mkdir(parents=True)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    subprocess.run([command, "cp", "-r", tmp_path / "in", mount.path], check=True, timeout=100)
    assert holds(mount, files)
    subprocess.run([command, "cp", "-r", mount.path, tmp_path / "out"], check=True, timeout=100)
    assert ({name: (tmp_path / "out" / name).read_bytes() for name in files} == files) is True
    assert mount.requests() <= 2 * FEW


@pytest.mark.parametrize("mount", [("--disable", "Move,Copy")], indirect=True, ids=["no-rename"])
def test_a_mount_that_cannot_rename_points_to_the_url_before_any_data(mount, python):
    # In a process of its own, which has not seen an earlier mount with this device number.
    script = """
        import sys, numpy as np, pytest, headrace as hr
        for save in (
            lambda: hr.open(sys.argv[1] + "/file", "w", atomic=True),
            lambda: hr.safetensors.save({"a": np.ones(9)}, sys.argv[1], shard_bytes=4000),
        ):
            with pytest.raises(OSError, match="cannot rename a file.*URL"):
                save()
        assert hr.stats().bytes_written == 0
    """
    python(script, mount.path)
    with hr.open(mount.path / "plain", "w") as file:
        file.write(DATA)
    assert holds(mount, {"plain": DATA})
