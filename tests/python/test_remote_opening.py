"""What opening an object fetches: small ones whole, and those that can only be had whole."""

import errno
import gzip
import os
import zlib

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface
from remote_samples import LARGE, new_stream, read_all, same
from samples import SAMPLE, KiB, MiB

SMALL = SAMPLE[: 64 * KiB]


def asked_bytes(server):
    return sum(each.last + 1 - each.first for each in server.requests())


def put_encoded(server, stored, encoding="gzip"):
    server.fault("header", name="Content-Encoding", value=encoding, times=None)
    return server.put("encoded", stored)


@pytest.mark.parametrize("fault", [None, "ignore_range", "chunked", "no_length"])
@pytest.mark.parametrize("size", [1, 64 * KiB, 128 * KiB])
def test_a_small_object_takes_one_request(server, size, fault):
    if fault:
        server.fault(fault, times=None)
    with hr.open(server.put("small", SAMPLE[:size])) as file:
        for offset in (0, size // 2):
            out = bytearray(size - offset)
            assert file.read(out, offset) == len(out)
            assert same(out, SAMPLE[offset:size])
    assert len(server.requests()) == 1


@pytest.mark.parametrize("in_stream", [False, True])
def test_a_batch_takes_one_request_for_each_small_object(gpu, server, in_stream):
    objects = [SAMPLE[n : n + size] for n, size in enumerate([5, 64 * KiB, 900 * KiB] * 10)]
    wanted = b"".join(objects)
    address, batch = gpu.allocate(len(wanted)), hr.Batch()
    at, tail = address, bytearray(3)
    for n, data in enumerate(objects):
        batch.read(server.put(str(n), data), ArrayInterface(at, len(data)))
        at += len(data)
    batch.read_tail(server.put("tail", b"contents"), tail)
    batch.submit(stream=new_stream(gpu) if in_stream else None).result()
    assert same(gpu.download(address, len(wanted)), wanted)
    assert (tail, len(server.requests())) == (b"nts", len(objects) + 1)


def test_a_batch_fetches_no_start_that_it_does_not_want(server):
    hr.Batch().read(server.put("large", LARGE), bytearray(100), 500 * KiB).submit().result()
    assert asked_bytes(server) == 101


def test_a_batch_holds_only_so_much_ahead(server):
    url, out, batch = server.put("one", SAMPLE[:MiB]), np.empty((300, MiB), np.uint8), hr.Batch()
    for n, row in enumerate(out):
        batch.read(f"{url}?{n}", row)
    batch.submit().result()
    assert all(same(row.tobytes(), SAMPLE[:MiB]) for row in out)
    assert 44 <= sum(each.last == 0 for each in server.requests()) < 100
    server.reset()
    assert same(read_all(server.put("small", SMALL)), SMALL)
    assert len(server.requests()) == 1


def test_a_small_array_takes_one_request(server, tmp_path):
    array = np.arange(8192)
    np.save(tmp_path / "array.npy", array)
    url = server.put("array.npy", (tmp_path / "array.npy").read_bytes())
    np.testing.assert_array_equal(hr.npy.load(url, framework="numpy"), array)
    assert len(server.requests()) == 1


def test_a_zarr_chunk_takes_one_request(server):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(server.store.folder / "z", data=np.arange(1, 81), chunks=(8,))
    array = zarr.open_array(hr.zarr.Store(f"{server.url}/z"), mode="r")
    server.reset()
    assert array[:].tolist() == list(range(1, 81))
    assert len(server.requests()) == 10


@pytest.mark.timeout(60)
def test_a_large_object_is_open_before_its_start_has_arrived(server):
    server.fault("stall")
    with hr.open(server.put("sample", SAMPLE), stall_timeout=100) as file:
        start = bytearray(100 * KiB)
        future = file.read_async(start)
        assert file.read(bytearray(10), MiB) == 10
        assert not future.done()
        server.release()
        assert future.result() == len(start)
    assert same(start, SAMPLE[: len(start)])
    assert len(server.requests()) == 2


@pytest.mark.parametrize("size", [len(SMALL), len(SAMPLE)])
@pytest.mark.parametrize(
    "kinds",
    [
        "cut_body",
        "cut_body+no_length",
        "cut_body+chunked",
        "short_range",
        "wrong_range",
        "long_body",
        "long_body+chunked",
        "no_content_range",
        "strict_range",
        "unknown_size",
        "ignore_range+chunked+cut_body",
    ],
)
def test_a_bad_first_answer_is_not_taken_for_the_data(server, kinds, size):
    for kind in kinds.split("+"):
        server.fault(kind)
    with hr.open(server.put("sample", SAMPLE[:size])) as file:
        out = bytearray(len(SMALL))
        assert (file.size, file.read(out)) == (size, len(out))
    assert same(out, SMALL)


@pytest.mark.parametrize("size", [0, 10, len(LARGE)])
def test_a_chunked_object_is_fetched_once(gpu, server, size):
    server.fault("ignore_range", times=None)
    server.fault("chunked", times=None)
    address = gpu.allocate(size + 1)
    with hr.open(server.put("large", LARGE[:size])) as file:
        assert file.size == file.read(ArrayInterface(address, size + 1)) == size
    assert same(gpu.download(address, size + 1)[:size], LARGE[:size])
    assert len(server.requests()) == 1


def test_an_object_with_no_marked_end_is_refused(server):
    for kind in ("ignore_range", "no_length", "cut_body"):
        server.fault(kind, times=None)
    with pytest.raises(OSError, match="does not tell its size"):
        hr.open(server.put("small", SMALL))


@pytest.mark.parametrize("faults", [[], ["ignore_range"], ["ignore_range", "chunked"]])
@pytest.mark.parametrize("data", [b"", SMALL, SAMPLE], ids=len)
@pytest.mark.parametrize(
    ("encoding", "encode"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_an_encoded_object_is_decoded_unless_that_is_off(server, encoding, encode, data, faults):
    stored = encode(data, 1)
    url = put_encoded(server, stored, encoding)
    for kind in faults:
        server.fault(kind, times=None)
    assert same(read_all(url), data)
    assert same(read_all(url, decode=False), stored)


def test_encoded_bytes_are_never_taken_for_the_data(server):
    stored = gzip.compress(SMALL)
    with pytest.raises(OSError, match=r"Content-Encoding.*'size'.*'decode'"):
        read_all(put_encoded(server, stored), size=len(stored))
    for encoding, body in [("gzip", SMALL), ("compress", stored)]:
        server.reset()
        with pytest.raises(OSError, match=r"Content-Encoding.*'decode'"):
            read_all(put_encoded(server, body, encoding))


def by_arrow(codec):
    return lambda data: pytest.importorskip("pyarrow").compress(data, codec, asbytes=True)


ENCODERS = {
    "gzip": lambda data: gzip.compress(data[:100], 1) + gzip.compress(data[100:], 1),
    "x-gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1)[2:-4],
    "zstd": by_arrow("zstd"),
    "br": by_arrow("brotli"),
}


@pytest.mark.parametrize("faults", [[], ["ignore_range", "chunked"]])
@pytest.mark.parametrize("data", [SMALL, bytes(MiB), SAMPLE[:MiB]], ids=["small", "zeros", "large"])
@pytest.mark.parametrize("encoding", ENCODERS)
def test_an_encoding_must_come_to_its_end(server, encoding, data, faults):
    stored = ENCODERS[encoding](data)
    url = put_encoded(server, stored, encoding)
    for kind in faults:
        server.fault(kind, times=None)
    assert same(read_all(url), data)
    server.put("encoded", stored[:-1])
    with pytest.raises(OSError, match="cut short"):
        hr.open(url)


def test_a_part_that_is_called_the_whole_is_refused(server):
    server.fault("ignore_range")
    server.fault("header", name="Content-Range", value=f"bytes 0-7/{MiB}")
    with pytest.raises(OSError, match="calls it the whole"):
        hr.open(server.put("object", b"contents"))


@pytest.mark.parametrize("encoding", ["identity", "aws-chunked", "UTF-8"])
def test_some_encodings_are_none(server, encoding):
    assert same(read_all(put_encoded(server, SMALL, encoding)), SMALL)


def test_decoding_ends_at_its_limit(server):
    packer = zlib.compressobj(1, wbits=31)
    start, more = (packer.compress(bytes(MiB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    with pytest.raises(OSError, match="limited to 1024 MiB") as raised:
        hr.open(put_encoded(server, start + more * 1100))
    assert raised.value.errno == errno.EFBIG


def test_google_is_asked_not_to_decode_what_is_wanted_as_stored(server):
    url, stored = server.put("object", SMALL), {"x-goog-stored-content-encoding": "gzip"}
    for kind in ("ignore_range", "chunked"):
        server.fault(kind, times=None)
    server.fault("headers", given=stored, times=None)
    assert same(read_all(url), SMALL)
    with pytest.raises(OSError, match="Content-Encoding"):
        read_all(url, size=1000)
    for size in (None, len(SMALL)):
        server.reset()
        server.fault("headers", given=stored)
        server.fault("headers", given=stored | {"Content-Encoding": "gzip"})
        assert same(read_all(url, decode=False, size=size), SMALL)
        assert [each.headers["accept-encoding"] for each in server.requests()] == [
            "identity",
            "gzip",
        ]


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_etags_that_differ_by_node_need_an_option(server, heeds_conditions):
    url, out = server.put("sample", SAMPLE), bytearray(len(SAMPLE))
    if not heeds_conditions:
        server.fault("ignore_conditions", times=None)
    with hr.open(url) as strict, hr.open(url, ignore_etag=True) as lenient:
        os.utime(server.store.file("sample"), (0, 0))
        with pytest.raises(OSError, match=r"different ETags.*'ignore_etag'"):
            strict.read(out)
        assert lenient.read(out) == len(out)
        assert same(out, SAMPLE)
        server.put("sample", SAMPLE + b"more")
        with pytest.raises(OSError, match="changed"):
            lenient.read(out)


def test_a_generation_decides_the_version(server):
    server.fault("header", name="x-goog-generation", value="1", times=2)
    server.fault("header", name="x-goog-generation", value="2")
    with hr.open(server.put("sample", SAMPLE)) as file:
        os.utime(server.store.file("sample"), (0, 0))
        assert file.read(bytearray(10), MiB) == 10
        with pytest.raises(OSError, match="changed"):
            file.read(bytearray(10), MiB)


@pytest.mark.parametrize("rows", [2 * KiB, 700 * KiB])
@pytest.mark.parametrize("format", ["file", "stream"])
def test_a_large_arrow_object_reaches_the_gpu_in_one_crossing(gpu, server, tmp_path, format, rows):
    pa = pytest.importorskip("pyarrow")
    whole = pa.table({"n": np.arange(5 * MiB)})
    table = pa.Table.from_batches(whole.to_batches(rows))
    hr.arrow.write_ipc(tmp_path / "table", table, format=format)
    url = server.put("table", (tmp_path / "table").read_bytes())
    with hr.record() as report:
        found = hr.arrow.read_ipc(url, "cuda:0")
    assert found.to_pyarrow().equals(table)
    assert report.routes["remote"] < whole.nbytes + MiB
    if rows > 4 * KiB:  # Only what a request brings straight for a GPU counts as staged.
        assert report.staged_bytes == whole.nbytes
    assert len(server.requests()) < 150


def test_asking_whether_an_object_exists_fetches_one_byte(server):
    location = hr._core.Location(put_encoded(server, gzip.compress(SAMPLE, 1)))
    assert location.exists()
    assert (len(server.requests()), asked_bytes(server)) == (1, 1)
