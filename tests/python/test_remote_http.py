"""Reading over HTTP and WebHDFS from servers that behave: bytes, requests and connections."""

import asyncio

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface
from raw_cuda import slow_fill
from remote_samples import LARGE, new_stream, read_all, same
from samples import SAMPLE, KiB, MiB, eventually


@pytest.fixture(params=["http", "webhdfs", "nginx", "https", "http2", "s3", "presigned"])
def publish(request, monkeypatch):
    """Puts bytes on one kind of server, and returns their URL."""
    kind, name = request.param, f"private/{request.node.originalname}"
    if kind in ("http", "webhdfs"):
        server = request.getfixturevalue("server")
        origin = server.url if kind == "http" else server.hdfs_url
        return lambda data: server.put(name, data).replace(server.url, origin)
    if kind in ("s3", "presigned"):
        s3 = request.getfixturevalue("s3")
        return lambda data: (s3.put(name, data), s3.presign(name))[kind == "presigned"]
    nginx = request.getfixturevalue("nginx")
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.ca_file))
    origin = {"nginx": nginx.url, "https": nginx.https_url, "http2": nginx.http2_url}[kind]
    return lambda data: origin + nginx.put(name, data)


def test_a_large_object_is_read_whole(publish):
    assert same(read_all(publish(LARGE)), LARGE)


@pytest.mark.parametrize("path", ["/../100% é", "/a/./../100%25%20%c3%a9#b"])
def test_a_path_may_be_spelled_as_in_a_browser(nginx, path):
    nginx.put("100% é", b"contents")
    assert read_all(nginx.url.upper() + path) == b"contents"


def test_an_empty_object_is_read(publish):
    with hr.open(publish(b"")) as file:
        assert (file.size, file.read(bytearray(10))) == (0, 0)


def test_only_the_named_bytes_change(publish):
    size = len(SAMPLE)
    with hr.open(publish(SAMPLE)) as file:
        for offset, count in [(0, 0), (0, 1), (4095, 4097), (size - 3, 10), (size, 5), (2**40, 5)]:
            out = bytearray(b"\xaa" * (count + 2))
            wanted = SAMPLE[offset : offset + count]
            assert file.read(memoryview(out)[1:-1], offset) == len(wanted)
            assert out == b"\xaa" + wanted.ljust(count + 1, b"\xaa")


def test_a_batch_mixes_a_url_and_a_path(publish, path):
    url, outs = publish(SAMPLE), [bytearray(30) for _ in range(3)]
    batch = hr.Batch().read(path, outs[0], 7, attempts=2).read_tail(url, outs[1])
    batch.read_ranges(url, outs[2], [MiB, 5], [10, 20], [20, 0])
    future = batch.submit()
    assert future.result() == 90
    assert outs == [SAMPLE[7:37], SAMPLE[-30:], SAMPLE[5:25] + SAMPLE[MiB : MiB + 10]]
    assert future.report.routes["remote"] == 60
    with pytest.raises(EOFError):
        hr.Batch().read(url, bytearray(10), len(SAMPLE) - 9).submit().result()


def test_a_missing_object_is_named(publish):
    url = publish(b"x").replace("a_missing_object", "no_object")
    # A link's signature covers its path.
    with pytest.raises(PermissionError if "?" in url else FileNotFoundError) as raised:
        hr.open(url)
    assert raised.value.filename == url.split("?")[0]


@pytest.mark.parametrize("kind", ["device", "pool", "pinned", "managed"])
def test_http_fills_every_kind_of_memory(gpu, server, kind):
    address = gpu.allocate(len(LARGE), kind)
    with hr.open(server.put("large", LARGE)) as file:
        assert file.read(ArrayInterface(address, len(LARGE))) == len(LARGE)
    assert same(gpu.download(address, len(LARGE)), LARGE)


def test_ranges_of_many_objects_are_scattered_on_the_device(gpu, server):
    out, batch = hr.empty(20 * 3000), hr.Batch()
    wanted = b""
    for index in range(20):
        data = SAMPLE[index:]
        share = ArrayInterface(out.address + index * 3000, 3000)
        offsets = [900_000, 3, 1500]
        batch.read_ranges(server.put(str(index), data), share, offsets, [1000] * 3)
        wanted += b"".join(data[offset : offset + 1000] for offset in offsets)
    assert batch.submit().result() == len(wanted)
    assert same(gpu.download(out.address, len(wanted)), wanted)


def test_two_gpus_share_the_smallest_budget_with_one_worker(gpu, server):
    if len(hr.devices()) < 2:
        pytest.skip("there is only one GPU")
    hr.config.set(staging_bytes="32MiB", threads=1)
    url, batch = server.put("large", LARGE), hr.Batch()
    outs = [hr.empty(len(LARGE) - n, device=f"cuda:{n % 2}") for n in range(4)]
    for n, out in enumerate(outs):
        batch.read(url, out, n)
    batch.submit().result()
    for n, out in enumerate(outs):
        assert same(gpu.download(out.address, len(LARGE) - n), LARGE[n:])
    assert hr.stats().staging_bytes_in_use == 0


@pytest.mark.parametrize("in_stream", [False, True])
def test_a_read_follows_the_kernel_that_fills_its_memory(gpu, server, in_stream):
    size, stream = len(LARGE), new_stream(gpu)
    out = ArrayInterface(gpu.allocate(size), size, stream=stream)
    address = out.address
    with hr.open(server.put("large", LARGE)) as file:
        slow_fill(address, size, 7, stream)
        assert file.read_async(out, 0, stream if in_stream else None).result() == size
    assert same(gpu.download(address, size), LARGE)


def test_a_stream_waits_for_the_server_and_the_host_does_not(gpu, server):
    size, stream = len(SAMPLE), new_stream(gpu)
    address = gpu.allocate(size)
    with hr.open(server.put("sample", SAMPLE)) as file:
        server.fault("hold")
        future = file.read_async(ArrayInterface(address, size), 0, stream)
        slow_fill(address, 10, 7, stream, milliseconds=0)
        assert eventually(lambda: len(server.requests()) > 1)
        assert not future.done()
        server.release()
        assert same(gpu.download(address, size), b"\x07" * 10 + SAMPLE[10:])
        assert future.result() == size


def test_a_failure_in_a_stream_releases_it(gpu, server):
    address = gpu.allocate(KiB)
    with hr.open(server.put("sample", SAMPLE)) as file:
        server.fault("status", status=404)
        future = file.read_async(ArrayInterface(address, KiB), 500 * KiB, new_stream(gpu))
        assert gpu.download(address, KiB) == bytes(KiB)
        with pytest.raises(OSError, match="sample"):
            future.result()


def test_opening_costs_one_request_and_none_with_a_size(server):
    url = server.put("sample", SAMPLE)
    with hr.open(url, size=len(SAMPLE)) as file:
        assert (file.size, server.requests()) == (len(SAMPLE), [])
    with hr.open(url) as file:
        assert (file.size, len(server.requests())) == (len(SAMPLE), 1)


@pytest.mark.parametrize("error", [-1, 1])
def test_a_wrong_size_fails_the_read(server, error):
    with pytest.raises(OSError, match=str(len(SAMPLE))):
        read_all(server.put("sample", SAMPLE), size=len(SAMPLE) + error)


def test_a_connection_serves_many_requests_and_files(server):
    for index in range(10):
        assert read_all(server.put(str(index), b"contents")) == b"contents"
    assert (len(server.requests()), server.connections()) == (10, 1)


def test_nearby_ranges_are_one_request_and_distant_ones_are_not(server):
    offsets = np.concatenate([np.arange(100) * 200, [19 * MiB]])
    out, url = bytearray(101 * 100), server.put("large", LARGE)
    hr.Batch().read_ranges(url, out, offsets, [100] * 101, size=len(LARGE)).submit().result()
    assert out == b"".join(LARGE[offset : offset + 100] for offset in offsets)
    assert len(server.requests()) == 2


def start_small_reads(server, count):
    batch = hr.Batch()
    for index in range(count):
        batch.read(server.put(str(index), b"contents"), bytearray(8))
    server.fault("hold", times=None)
    return batch.submit()


def test_requests_are_not_limited_by_the_disks_threads(server):
    with hr.config.set(threads=1):
        future = start_small_reads(server, 40)
        assert eventually(lambda: server.most_at_once() == 40)
        server.release()
        assert future.result() == 320


def test_the_connections_setting_limits_requests(server):
    with hr.config.set(connections=3):
        future = start_small_reads(server, 12)
        assert eventually(lambda: server.most_at_once() >= 3)
        server.fault("delay", seconds=0.005, times=None)
        server.release()
        assert future.result() == 96
    assert server.most_at_once() == 3


def test_a_local_read_does_not_wait_for_a_stuck_server(server, file):
    with hr.config.set(threads=1):
        future = start_small_reads(server, 8)
        assert file.read_async(bytearray(len(SAMPLE))).result(timeout=20) == len(SAMPLE)
        assert not future.done()
        server.release()
        assert future.result() == 64


def test_the_proxy_variables_are_obeyed(server, monkeypatch):
    url = server.put("sample", b"contents")
    monkeypatch.setenv("http_proxy", server.other_url)
    with pytest.raises(FileNotFoundError):  # The server is no proxy.
        hr.open(url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hr.open(url).close()
    assert [(r.origin, r.target) for r in server.requests()] == [
        ("other", url),
        ("main", "/sample"),
    ]


def test_a_future_can_be_awaited(server):
    async def read(file):
        return await asyncio.gather(*(file.read_async(bytearray(5), n) for n in range(3)))

    with hr.open(server.put("sample", SAMPLE)) as file:
        assert asyncio.run(read(file)) == [5, 5, 5]


@pytest.mark.parametrize("keywords", [{"user": "a b&op=DELETE"}, {"delegation_token": "t+/=&#"}])
def test_webhdfs_names_its_user_and_reads_from_the_datanode(server, keywords):
    server.put("a folder/100%?#ü", SAMPLE)
    assert same(read_all(f"{server.hdfs_url}/a folder/100%?#ü", **keywords), SAMPLE)
    [(keyword, value)] = keywords.items()
    for request in server.requests():
        assert (
            request.query[{"user": "user.name", "delegation_token": "delegation"}[keyword]] == value
        )
        assert request.query["op"] in ("GETFILESTATUS", "OPEN")
    assert "other" in {request.origin for request in server.requests()}


def test_a_webhdfs_folder_is_refused(server):
    server.put("folder/file", b"x")
    with pytest.raises(IsADirectoryError):
        hr.open(f"{server.hdfs_url}/folder")
