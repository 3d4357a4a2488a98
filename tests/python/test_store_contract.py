"""What every store promises, asked of each in the same words.

Files are put and inspected behind the library's back, so that no fault can hide another.
"""

import gc
import io
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

import headrace as hr
from headrace._core import Location
from remote_samples import LARGE, new_stream, read_all, same, write_all
from samples import MiB
from servers.hub import Hub

PART = 8 * MiB
ODD_NAMES = [
    "a b+c",
    "100%25 %",
    "what?x=1&y#z",
    "<é>'日本'\"",
    "u@h:1;,=$!*()[]~",
    "in/side/.hidden",
    "tab\tbell\a",
]
ARRAYS = {f"layer.{n}": np.arange(n, n + 6000, dtype=np.float32).reshape(60, 100) for n in range(6)}


@dataclass
class Store:
    """An empty folder. Names are relative to it."""

    kind: str
    root: str
    put: Callable[[str, bytes], object]
    get: Callable[[str], bytes | None]
    options: dict = field(default_factory=dict)
    server: object = None
    # A path is written in place unless it is asked not to be.
    whole: dict = field(default_factory=dict)

    def at(self, name=""):
        root = Location(self.root, **self.options)
        return root.child(name) if name else root

    def names(self):
        return [name for name, _, _ in self.at().list(recursive=True)]


def local_store(folder):
    def put(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    def get(name):
        return (folder / name).read_bytes() if (folder / name).exists() else None

    return Store("local", str(folder), put, get, whole={"atomic": True})


def hub_store(request):
    request.getfixturevalue("loopback_only")
    hub, files = Hub(), {}
    request.addfinalizer(hub.close)
    request.getfixturevalue("monkeypatch").setenv("HF_ENDPOINT", hub.url)

    def put(name, data):
        files[name] = data
        hub.commit("owner/model", files)

    return Store("hub", "hf://owner/model", put, files.get, {"token": hub.token})


def make_store(kind, request):
    if kind == "hub":
        return hub_store(request)
    if kind == "local":
        return local_store(request.getfixturevalue("tmp_path"))
    server = request.getfixturevalue({"http": "server", "webhdfs": "server"}.get(kind, kind))
    folder = f"private/{secrets.token_hex(4)}"
    if kind in ("http", "webhdfs"):
        root, options = server.url.replace("http", kind, 1) + "/" + folder, {}
    elif kind == "azure":
        root = f"az://{folder}"
        options = {"credentials": hr.Credentials(server.account, server.key)}
    elif kind == "gcs":
        root, options = f"gs://{folder}", {"token": server.token}
    else:
        root, options = f"s3://{folder}", {}

    def put(name, data):
        server.put(f"{folder}/{name}", data)

    return Store(kind, root, put, lambda name: server.get(f"{folder}/{name}"), options, server)


WRITABLE = ["local", "s3", "gcs", "azure"]


@pytest.fixture(params=[*WRITABLE, "hub", "http", "webhdfs"])
def readable(request):
    return make_store(request.param, request)


@pytest.fixture(params=[*WRITABLE, "hub"])
def listable(request):
    return make_store(request.param, request)


@pytest.fixture(params=WRITABLE)
def store(request):
    return make_store(request.param, request)


@pytest.fixture(params=WRITABLE[1:])
def bucket(request):
    return make_store(request.param, request)


@pytest.mark.parametrize("size", [0, 1, 70_000, len(LARGE)])
def test_a_file_is_read_whole(readable, size):
    readable.put("file", LARGE[:size])
    assert same(read_all(readable.at("file")), LARGE[:size])


def test_odd_names_are_read(readable):
    for name in ODD_NAMES:
        readable.put(name, name.encode())
    assert [read_all(readable.at(name)).decode() for name in ODD_NAMES] == ODD_NAMES


def test_ranges_and_tails_are_read(readable):
    data = LARGE[: 3 * MiB]
    readable.put("file", data)
    ranges = [(0, 1), (5, 100), (MiB - 1, MiB + 2), (len(data) - 1, 1)]
    outs, tail, batch = [bytearray(size) for _, size in ranges], bytearray(64), hr.Batch()
    for (offset, _), out in zip(ranges, outs, strict=True):
        batch.read(readable.at("file"), out, offset)
    batch.read_tail(readable.at("file"), tail)
    batch.submit().result()
    assert same(outs, [data[offset : offset + size] for offset, size in ranges])
    assert tail == data[-64:]
    with hr.open(readable.at("file")) as file:
        assert file.read(tail, len(data) - 3) == 3


def test_what_is_missing_is_said_to_be(readable):
    readable.put("file", b"x")
    assert readable.at("file").exists()
    assert not readable.at("fil").exists()
    with pytest.raises(FileNotFoundError, match="absent"):
        hr.open(readable.at("absent"))


@pytest.mark.parametrize("in_stream", [False, True])
def test_a_file_reaches_the_gpu(gpu, readable, in_stream):
    data = LARGE[: 3 * MiB + 1]
    readable.put("file", data)
    out = hr.empty(len(data), device="cuda:0")
    batch = hr.Batch()
    batch.read(readable.at("file"), out)
    assert batch.submit(stream=new_stream(gpu) if in_stream else None).result() == len(data)
    assert same(gpu.download(out.address, len(data)), data)


@pytest.mark.parametrize("size", [0, 1, PART - 1, PART, PART + 1, 2 * PART])
def test_a_file_is_written_whole(store, size):
    store.put("file", b"an earlier one")
    write_all(store.at("file"), LARGE[:size])
    assert same(store.get("file"), LARGE[:size])


def test_writes_of_host_and_gpu_memory_straddle_parts(gpu, store):
    middle = hr.empty(2 * PART, device="cuda:0")
    gpu.upload(middle.address, LARGE[5 : 5 + 2 * PART])
    with hr.open(store.at("file"), "w") as file:
        file.write(LARGE[:5])
        file.write(middle, 5)
        file.write(LARGE[5 + 2 * PART :], 5 + 2 * PART)
    assert same(store.get("file"), LARGE)


def test_odd_names_are_written_listed_and_removed(store):
    store.put("in/side/other", b"")
    for name in ODD_NAMES:
        write_all(store.at(name), name.encode())
    assert [store.get(name).decode() for name in ODD_NAMES] == ODD_NAMES
    assert store.names() == sorted([*ODD_NAMES, "in/side/other"])
    for name in ODD_NAMES:
        store.at(name).remove()
    assert [store.get(name) for name in ODD_NAMES] == [None] * len(ODD_NAMES)
    assert store.names() == ["in/side/other"]


def test_removing_what_is_missing_is_no_error(store):
    store.put("file", b"x")
    store.at("fil").remove()
    assert store.get("file") == b"x"


def test_a_folder_is_listed_with_sizes(listable):
    for name in ("d/a", "d/b b/c", "d/b b/e/f", "d/g", "d2/h", "dx"):
        listable.put(name, name.encode())
    for folder in ("d", "d/"):
        assert listable.at(folder).list() == [("a", 3, False), ("b b", 0, True), ("g", 3, False)]
    assert listable.at("d/b b").list(recursive=True) == [("c", 7, False), ("e/f", 9, False)]


def test_a_long_list_is_complete(store):
    count = 1003 if store.kind == "s3" else 30  # Only a mock's pages can be made shorter.
    if store.kind in ("gcs", "azure"):
        store.server.page_size = 7
    names = [f"{n:04} &+" for n in range(count)]
    for name in names:
        store.put(name, b"")
    assert store.names() == names


@pytest.mark.parametrize("size", [3, PART + 1])
def test_exclusive_creation_has_one_winner(store, size):
    loser = hr.open(store.at("file"), "x", **store.whole)
    loser.write(bytes(size))
    write_all(store.at("file"), LARGE[:size], "x", **store.whole)
    with pytest.raises(FileExistsError):
        loser.close()
    with pytest.raises(FileExistsError):
        hr.open(store.at("file"), "x", **store.whole)
    assert same(store.get("file"), LARGE[:size])
    assert store.names() == ["file"]


@pytest.mark.parametrize("mode", ["w", "x"])
@pytest.mark.parametrize("size", [3, PART + 1])
def test_nothing_of_a_failed_write_is_seen(store, size, mode):
    old = b"old" if mode == "w" else None
    if old:
        store.put("file", old)

    def write_and_fail():
        with hr.open(store.at("file"), mode, **store.whole) as file:
            file.write(LARGE[:size])
            assert store.get("file") == old
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        write_and_fail()
    assert store.get("file") == old
    assert store.names() == (["file"] if old else [])
    if store.kind in ("s3", "gcs"):
        assert not any(store.server.uploads(f"{store.root[5:]}/{key}") for key in ("file", ""))


def test_a_dropped_file_is_not_published(store):
    file = hr.open(store.at("file"), "w", **store.whole)
    file.write(b"half")
    del file
    gc.collect()
    assert store.get("file") is None


def test_two_writers_never_mix(store):
    versions = [LARGE[: 2 * PART + 1], LARGE[1 : 2 * PART + 2]]
    files = [hr.open(store.at("file"), "w", **store.whole) for _ in versions]
    for start, order in ((0, (0, 1)), (PART, (1, 0)), (2 * PART, (0, 1))):
        for n in order:
            files[n].write(versions[n][start : start + PART], start)
    files[0].close()
    assert same(store.get("file"), versions[0])
    if store.kind == "azure":
        with pytest.raises(OSError, match="another writer"):
            files[1].close()
    else:
        files[1].close()
    assert same(store.get("file"), versions[store.kind != "azure"])


def test_a_bucket_takes_no_write_out_of_order(bucket):
    with hr.open(bucket.at("file"), "w") as file:
        file.write(b"abc")
        with pytest.raises(io.UnsupportedOperation, match="ascending"):
            file.write(b"x", 1)
    assert bucket.get("file") == b"abc"


def test_a_read_never_mixes_versions(bucket):
    bucket.put("file", LARGE[: 9 * MiB])
    with hr.open(bucket.at("file")) as file:
        file.read(bytearray(10))
        bucket.put("file", bytes(9 * MiB))
        with pytest.raises(OSError, match="changed"):
            file.read(bytearray(9 * MiB))


def assert_arrays(loaded):
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_a_sharded_checkpoint_is_saved_replaced_and_loaded(store):
    folder = f"{store.root}/model/"
    earlier = {name: array + 1 for name, array in ARRAYS.items()}
    hr.safetensors.save(earlier, folder, shard_bytes=25_000, **store.options)
    hr.safetensors.save(ARRAYS, folder, shard_bytes=50_000, **store.options)
    assert sum(name.endswith(".safetensors") for name in store.names()) == 3
    for spelling in (folder, folder[:-1]):
        assert_arrays(hr.safetensors.load(spelling, framework="numpy", **store.options))


def test_a_folder_of_shards_needs_no_index(listable):
    reference = pytest.importorskip("safetensors.numpy")
    for n, name in enumerate(ARRAYS):
        listable.put(
            f"model/model-{n + 1:05}-of-00006.safetensors", reference.save({name: ARRAYS[name]})
        )
    assert_arrays(
        hr.safetensors.load(f"{listable.root}/model", framework="numpy", **listable.options)
    )


def test_npy_is_saved_and_sliced(store):
    array, name = ARRAYS["layer.1"], f"{store.root}/a.npy"
    hr.npy.save(name, array, **store.options)
    np.testing.assert_array_equal(np.load(io.BytesIO(store.get("a.npy"))), array, strict=True)
    window = hr.npy.load(name, framework="numpy", slices=np.s_[3:9, 5:7], **store.options)
    np.testing.assert_array_equal(window, array[3:9, 5:7], strict=True)


def test_zarr_is_written_overwritten_and_read(store):
    zarr = pytest.importorskip("zarr", minversion="3")
    keys = hr.zarr.Store(f"{store.root}/z", **store.options)
    zarr.open_group(keys, mode="w").create_array("earlier", data=np.ones(4))
    group = zarr.open_group(keys, mode="w")
    group.create_array("a", data=ARRAYS["layer.2"], chunks=(10, 50), shards=(30, 100))
    group = zarr.open_group(keys, mode="r")
    assert list(group) == ["a"]
    np.testing.assert_array_equal(group["a"][25:35, 40:60], ARRAYS["layer.2"][25:35, 40:60])
    assert store.names() == ["z/a/c/0/0", "z/a/c/1/0", "z/a/zarr.json", "z/zarr.json"]
