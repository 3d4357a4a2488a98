"""What the store promises beyond zarr's own suite."""

import asyncio
import copy
import os
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from raw_cuda import slow_fill

pytest.importorskip("pytest_asyncio")
zarr = pytest.importorskip("zarr")
abc = pytest.importorskip("zarr.abc.store")
cpu = pytest.importorskip("zarr.buffer.cpu")

VALUES = np.arange(64 * 48, dtype="f4").reshape(64, 48)
HOST = cpu.buffer_prototype
value = cpu.Buffer.from_bytes


class DeviceBytes:
    """As much of a CuPy array as the store needs, so that the stand-in driver can serve."""

    ndim, dtype = 1, np.dtype("B")

    def __init__(self, size):
        self.size, self.memory = size, hr.empty(size)
        self.__cuda_array_interface__ = self.memory.__cuda_array_interface__

    def __array_function__(self, function, types, arguments, options):
        assert function is np.empty_like
        return DeviceBytes(*options["shape"])


class DeviceBuffer(cpu.Buffer):
    @classmethod
    def create_zero_length(cls):
        return cls(DeviceBytes(0))


DEVICE = HOST._replace(buffer=DeviceBuffer)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(root):
    return hr.zarr.Store(root)


def create(store, name="a", **options):
    return zarr.create_array(store, name=name, shape=(64, 48), dtype="f4", chunks=(8, 8), **options)


@pytest.mark.parametrize("options", [{}, {"shards": (32, 24)}, {"zarr_format": 2}], ids=str)
def test_arrays_pass_between_this_store_and_zarr_s_own(store, root, options):
    create(store, "ours", **options)[:] = VALUES
    assert np.array_equal(zarr.open_array(root, path="ours")[:], VALUES)
    create(root, "theirs", **options)[:] = VALUES
    group = zarr.open_group(store, mode="r+")
    assert sorted(group) == ["ours", "theirs"]
    assert np.array_equal(group["theirs"][5:40, 7::3], VALUES[5:40, 7::3])
    del group["ours"]
    assert list(group) == ["theirs"]


def test_one_chunk_of_a_shard_reads_only_itself_and_the_index(store):
    array = create(store, shards=(64, 48), compressors=None)
    array[:] = VALUES
    before = hr.stats().bytes_read
    assert np.array_equal(array[8:16, 8:16], VALUES[8:16, 8:16])
    assert hr.stats().bytes_read - before == 8 * 8 * 4 + 48 * 16 + 4


@pytest.mark.parametrize("options", [{}, {"shards": (32, 24)}, {"compressors": None}], ids=str)
@pytest.mark.filterwarnings("ignore:Creating a zarr.buffer.gpu")
def test_cupy_arrays(store, root, cupy, options):
    with zarr.config.enable_gpu():
        array = create(store, **options)
        array[:] = cupy.asarray(VALUES)
        part = array[5:40, 7:]
        assert isinstance(part, cupy.ndarray)
        assert np.array_equal(part.get(), VALUES[5:40, 7:])
    assert np.array_equal(zarr.open_array(root, path="a")[:], VALUES)


@pytest.mark.usefixtures("gpu")
async def test_device_buffers_move_directly_and_after_their_kernels(store, root):
    source = DeviceBytes(1000)
    slow_fill(source.memory.address, 1000, 7)
    await store.set("key", DeviceBuffer(source))
    assert (root / "key").read_bytes() == b"\7" * 1000
    found = await store.get("key", DEVICE, abc.SuffixByteRequest(10))
    assert found.as_array_like().memory.to_bytes() == b"\7" * 10


async def test_ranges_are_cut_to_the_value(store):
    await store.set("a/key", value(b"0123456789"))
    asked = {
        ("a/key", abc.RangeByteRequest(8, 1 << 60)): b"89",
        ("a/missing", None): None,
        ("a/key", abc.RangeByteRequest(20, 30)): b"",
        ("a", None): None,
        ("a/key/below", None): None,
        ("a/key", abc.OffsetByteRequest(11)): b"",
        ("a/key", abc.SuffixByteRequest(0)): b"",
        ("a/key", abc.SuffixByteRequest(99)): b"0123456789",
    }
    found = await store.get_partial_values(HOST, iter(asked))
    assert [None if each is None else each.to_bytes() for each in found] == list(asked.values())
    for wrong in abc.RangeByteRequest(3, 2), abc.OffsetByteRequest(-1), abc.SuffixByteRequest(-1):
        with pytest.raises(ValueError, match="negative"):
            await store.get("a/key", HOST, wrong)


async def test_a_strided_value_is_stored(store, root):
    await store.set("key", cpu.Buffer(np.arange(6, dtype="B")[::-2]))
    assert (root / "key").read_bytes() == b"\5\3\1"


@pytest.mark.parametrize(
    "key", ["../outside", "a/../../outside", "{}/outside", "..", "a//b", "a\0"]
)
async def test_keys_cannot_leave_the_store(store, root, key):
    (root / "a").mkdir(parents=True)
    outside = root.with_name("outside")
    outside.write_bytes(b"private")
    key = key.format(root.parent)
    for call in (
        store.get(key, HOST),
        store.exists(key),
        store.getsize(key),
        store.set(key, value(b"x")),
        store.set_if_not_exists(key, value(b"x")),
        store.delete(key),
        store.delete_dir(key),
        anext(store.list_dir(key)),
        anext(store.list_prefix(key)),
    ):
        with pytest.raises(ValueError, match="no key inside the store"):
            await call
    assert outside.read_bytes() == b"private"


async def test_deleting_removes_links_and_not_their_targets(store, root, path):
    (root / "group").mkdir(parents=True)
    for name in ("one", "two", "group/three"):
        (root / name).symlink_to(path.parent)
    assert await store.is_empty("")
    await store.delete_dir("one")
    await store.clear()
    assert os.listdir(root) == []
    assert path.exists()


async def test_one_of_many_first_writers_wins(store, root):
    values = [bytes([number]) * 100_000 for number in range(8)]
    await asyncio.gather(*(store.set_if_not_exists("a/key", value(each)) for each in values))
    assert (root / "a/key").read_bytes() in values
    assert os.listdir(root / "a") == ["key"]
    with pytest.raises(FileExistsError):
        await store.set_if_not_exists("a/key/below", value(b"x"))


async def test_waiting_writes_hold_no_thread_show_nothing_and_can_be_cancelled(store, gpu):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    await store.set("key", value(b"old"))
    source = DeviceBuffer(DeviceBytes(1000))
    await store.set("warm", source)
    gate = gpu.gate()
    kept, dropped = (asyncio.create_task(store.set(key, source)) for key in ("new", "key"))
    await asyncio.sleep(0.05)
    assert (await store.get("key", HOST)).to_bytes() == b"old"
    assert sorted([key async for key in store.list()]) == ["key", "warm"]
    dropped.cancel()
    with pytest.raises(asyncio.CancelledError):
        await dropped
    gate.open()
    await kept
    assert (await store.getsize("new"), await store.getsize("key")) == (1000, 3)


def test_an_empty_location_is_not_the_working_directory():
    with pytest.raises(ValueError, match="empty"):
        hr.zarr.Store("")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        (["ftp://bucket/field"], {}, ValueError, "ftp://bucket/field.*scheme is unknown"),
        (["http://"], {}, ValueError, "host"),
        ([None], {}, TypeError, "a folder or a URL"),
        (["field", "w"], {}, TypeError, "read_only"),
        (["field"], {"size": 0}, TypeError, "size"),
    ],
)
def test_a_bad_store_is_refused_when_it_is_made(arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        hr.zarr.Store(*arguments, **options)


def test_a_pickle_finds_the_store_from_any_folder(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    store = hr.zarr.Store(root.name, route="buffered")
    monkeypatch.chdir("/")
    create(store)[:] = VALUES
    array = pickle.loads(pickle.dumps(zarr.open_array(store, path="a", mode="r")))
    assert array.store.read_only
    assert str(array.store) == str(root)
    assert np.array_equal(array[:], VALUES)


def test_http_is_read_only_and_keeps_its_secrets(server, root):
    create(root, "a b%#?é", shards=(32, 24))[:32] = VALUES[:32]
    for file in filter(os.path.isfile, root.rglob("*")):
        server.put(f"store/{file.relative_to(root)}", file.read_bytes())
    server.fault("require", value="hunter2", times=None)
    store = hr.zarr.Store(f"{server.url}/store", headers={"Authorization": "hunter2"})
    array = zarr.open_array(copy.deepcopy(store), path="a b%#?é", mode="r")
    assert np.array_equal(array[20:32, 3:], VALUES[20:32, 3:])
    assert not array[32:].any()

    assert store.read_only
    assert not any([store.supports_writes, store.supports_listing, store.supports_deletes])
    with pytest.raises(ValueError, match="can only be read"):
        store.with_read_only(False)
    assert b"hunter2" not in pickle.dumps(store)
    # A refusal must not pass for a missing chunk, which would read as the fill value.
    with pytest.raises(PermissionError):
        pickle.loads(pickle.dumps(store)).get_sync("zarr.json")
    assert "hunter2" not in repr(hr.zarr.Store(f"{server.url}/store?token=hunter2"))


@pytest.mark.usefixtures("s3")
def test_a_sharded_array_on_s3():
    store = hr.zarr.Store(f"s3://private/{uuid.uuid4()}/")
    create(store, "a b+%é", shards=(32, 24))[:] = VALUES
    group = zarr.open_group(pickle.loads(pickle.dumps(store)), mode="r+")
    assert list(group) == ["a b+%é"]
    assert np.array_equal(group["a b+%é"][30:40, 7::3], VALUES[30:40, 7::3])
    del group["a b+%é"]
    assert list(group) == []
