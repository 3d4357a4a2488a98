"""A whole object is checked against its store's checksum, in whatever order its ranges arrive."""

import base64
import contextlib
import errno
import functools
import gzip
import hashlib
import subprocess
import zlib

import numpy as np
import pytest

import headrace as hr
from producers import ArrayInterface
from remote_samples import LARGE, new_stream, read_all, same, write_all
from samples import SAMPLE, KiB, MiB

pytestmark = pytest.mark.timeout(120)

SMALL = SAMPLE[: 64 * KiB + 3]
S3 = {"x-amz-request-id": "1"}
KEYS = {"credentials": hr.Credentials("key", "secret")}


def text(digest):
    return base64.b64encode(digest).decode()


@functools.cache
def crc(polynomial, size, data):
    table, ones = [], (1 << 8 * size) - 1
    for value in range(256):
        for _ in range(8):
            value = value >> 1 ^ (polynomial if value & 1 else 0)
        table.append(value)
    value = ones
    for byte in data:
        value = value >> 8 ^ table[value & 255 ^ byte]
    return (value ^ ones).to_bytes(size, "big")


crc32c = functools.partial(crc, 0x82F63B78, 4)
crc64nvme = functools.partial(crc, 0x9A6C9329AC4BC9B5, 8)


def crc32(data):
    return zlib.crc32(data).to_bytes(4, "big")


def hashed(name):
    return lambda data: hashlib.new(name, data).digest()


def header(name, digest, pattern="{}"):
    return lambda data: {name: pattern.format(text(digest(data))), "ETag": '"tag"'}


# These come with any range of the object, and the others only with all of it.
WITH_RANGES = {
    "google crc": header("x-goog-hash", crc32c, "other=1, crc32c={}"),
    "google md5": header("x-goog-hash", hashed("md5"), "md5={}"),
    "azure": header("x-ms-blob-content-md5", hashed("md5")),
    "sha-256": header("Repr-Digest", hashed("sha256"), "sha-256=:{}:"),
    "sha-512": header("Repr-Digest", hashed("sha512"), "unixsum=:AAA=:,sha-512=:{}:"),
    "etag": lambda data: S3 | {"ETag": f'"{hashlib.md5(data).hexdigest()}"'},
}
AMAZONS = {
    "crc32": header("x-amz-checksum-crc32", crc32),
    "crc32c": header("x-amz-checksum-crc32c", crc32c),
    "crc64nvme": header("x-amz-checksum-crc64nvme", crc64nvme),
    "sha1": header("x-amz-checksum-sha1", hashed("sha1")),
    "sha256": header("x-amz-checksum-sha256", hashed("sha256")),
}
KINDS = WITH_RANGES | AMAZONS | {"content-md5": header("Content-MD5", hashed("md5"))}


def put(server, data, headers, name="bucket/object"):
    server.fault("ignore_conditions", times=None)
    server.fault("headers", given=headers, times=None)
    return server.put(name, data)


def notices_damage(server, read, data, at):
    assert same(read(), data)
    server.fault("flip_bit", at=at, times=None)
    with pytest.raises(OSError, match="damaged") as raised:
        read()
    assert raised.value.errno == errno.EIO


def test_the_references_give_the_catalogues_check_values():
    assert crc32c(b"123456789").hex() == "e3069283"
    assert crc64nvme(b"123456789").hex() == "ae8b14860a799888"


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_object_is_checked_with_its_one_request(server, kind):
    url = put(server, SMALL, KINDS[kind](SMALL))
    notices_damage(server, lambda: read_all(url, verify=True), SMALL, 1000)
    assert len(server.requests()) == 2


@pytest.mark.parametrize("size", [None, len(SAMPLE)])
@pytest.mark.parametrize("kind", [*WITH_RANGES, *AMAZONS])
def test_ranges_are_checked_although_the_first_comes_last(server, kind, size):
    if kind in AMAZONS:
        server.fault("headers", given=S3 | AMAZONS[kind](SAMPLE), method="HEAD", times=None)
    put(server, SAMPLE, S3 | {"ETag": '"tag"'} if kind in AMAZONS else KINDS[kind](SAMPLE))
    server.fault("delay", offset=150 * KiB, times=None)
    server.fault("cut_body", offset=700 * KiB)
    read = functools.partial(read_all, "s3://bucket/object", endpoint=server.url, size=size, **KEYS)
    with hr.config.set(task_bytes="256KiB"):
        notices_damage(server, read, SAMPLE, len(SAMPLE) - 1)
    modes = [each.headers["x-amz-checksum-mode"] for each in server.requests("HEAD")]
    assert modes == ["ENABLED"] * (2 if kind in AMAZONS else 0)


@pytest.mark.parametrize("way", ["plain", "in a stream", "half to the host"])
@pytest.mark.parametrize("kind", ["google crc", "etag"])
def test_what_goes_to_the_gpu_is_checked(gpu, server, kind, way):
    data = LARGE if kind == "etag" else SAMPLE
    url, address = put(server, data, KINDS[kind](data)), gpu.allocate(len(data))
    cut = len(data) // 2 if way == "half to the host" else len(data)

    def read():
        rest = bytearray(len(data) - cut)
        batch = hr.Batch().read(url, ArrayInterface(address, cut)).read(url, rest, cut)
        batch.submit(stream=new_stream(gpu) if way == "in a stream" else None).result()
        return gpu.download(address, cut) + rest

    notices_damage(server, read, data, len(data) // 3)


@pytest.mark.parametrize("kind", ["google crc", "etag"])
@pytest.mark.parametrize("steps", [[0], [0, 100, 300 * KiB], [600 * KiB, 0, 300 * KiB]], ids=str)
def test_each_pass_over_an_open_file_is_checked(server, kind, steps):
    ends = dict(zip(sorted(steps), [*sorted(steps)[1:], len(SAMPLE)], strict=True))

    def read():
        out = memoryview(bytearray(len(SAMPLE)))
        for start in steps:
            file.read(out[start : ends[start]], start)
        return out

    with hr.open(put(server, SAMPLE, KINDS[kind](SAMPLE))) as file:
        notices_damage(server, read, SAMPLE, 400 * KiB)


def test_a_reader_that_has_met_damage_gives_nothing_more(server):
    data = SAMPLE[: 3 * MiB]
    url = put(server, data, KINDS["etag"](data))
    server.fault("flip_bit", at=400 * KiB, times=None)
    with hr.open(url) as file, file.reader() as reader:
        for _ in range(2):
            with pytest.raises(OSError, match="damaged"):
                list(iter(functools.partial(reader.read, 64 * KiB), b""))


def test_a_checkpoint_is_checked(server, tmp_path):
    hr.safetensors.save({"a": np.frombuffer(SAMPLE, np.uint8)}, tmp_path / "model.safetensors")
    stored = (tmp_path / "model.safetensors").read_bytes()
    url = put(server, stored, KINDS["etag"](stored), "model.safetensors")
    load = functools.partial(hr.safetensors.load, url, framework="numpy")
    notices_damage(server, lambda: load()["a"].tobytes(), SAMPLE, 900 * KiB)


@pytest.mark.parametrize("data", [SMALL, SAMPLE], ids=len)
def test_the_data_that_came_with_a_header_are_checked_when_they_come_again(server, data):
    with hr.open(put(server, data, KINDS["etag"](data)), size=len(data)) as file:
        file.read(bytearray(100 * KiB))
        server.fault("flip_bit", at=1000)
        with pytest.raises(OSError, match="damaged"):
            file.read(bytearray(len(data)), 128)


def test_a_hash_holds_back_what_is_far_ahead_or_else_takes_another_pass(server):
    data = LARGE * 5
    url = put(server, data, KINDS["etag"](data))
    with hr.open(url, verify=True) as file:
        out = memoryview(bytearray(len(data)))
        server.fault("hold", offset=200 * KiB)
        future = file.read_async(out)
        with pytest.raises(TimeoutError):
            future.result(timeout=1.5)
        assert future.progress[0] <= 66 * MiB
        server.release()
        assert future.result() == len(data)
        assert same(out.obj, data)

        file.read(out[MiB:], MiB)
        file.read(out[:MiB])
        server.fault("flip_bit", at=len(data) - 1, times=None)
        with pytest.raises(OSError, match="damaged"):
            file.close()


@pytest.mark.parametrize("damaged", [False, True])
def test_what_was_read_whole_and_too_far_out_of_order_is_checked_by_close(server, damaged):
    data = LARGE * 5
    out = memoryview(bytearray(len(data)))
    file = hr.open(put(server, data, KINDS["sha-256"](data)))
    if damaged:
        server.fault("flip_bit", at=len(data) - 1, offset=len(data) - 1)
    file.read(out[-2 * MiB :], len(data) - 2 * MiB)
    file.read(out[: -2 * MiB])
    file.read(bytearray(8), MiB)  # This begins another pass, which must not hide the first.
    assert same(out.obj, data) != damaged
    with pytest.raises(OSError, match="damaged") if damaged else contextlib.nullcontext():
        file.close()


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("damaged", [False, True])
def test_a_batch_that_names_its_url_is_checked_in_any_order(server, damaged):
    data = LARGE * 5
    url = put(server, data, KINDS["sha-256"](data))
    start, end = hr.empty(len(data) - 2 * MiB), bytearray(2 * MiB)
    if damaged:
        server.fault("flip_bit", at=len(data) - 1, offset=len(data) - 1)
    batch = hr.Batch()
    batch.read(url, start)
    batch.read(url, end, start.nbytes)  # The host's pieces are asked for first.
    refusal = pytest.raises(OSError, match=r"damaged|do not match")
    with hr.config.set(connections=1), refusal if damaged else contextlib.nullcontext():
        assert batch.submit().result() == len(data)
    assert (bytes(end) == data[-2 * MiB :]) != damaged


def test_a_read_that_overtakes_its_neighbour_needs_no_second_pass(server):
    out = memoryview(bytearray(len(LARGE)))
    with hr.open(put(server, LARGE, KINDS["sha-256"](LARGE))) as file:
        server.fault("flip_bit", at=len(LARGE) - 1, times=None)
        file.read(out[4 * MiB :], 4 * MiB)
        with pytest.raises(OSError, match="do not match"):
            file.read(out[: 4 * MiB])


WRONG = "0" * 32


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"ETag": f'"{WRONG}"'},
        S3 | {"ETag": f'"{WRONG}-2"'},
        S3 | {"ETag": f'"{WRONG}"', "x-amz-server-side-encryption": "aws:kms"},
        S3 | {"ETag": f'"{WRONG}"', "x-amz-server-side-encryption-customer-algorithm": "AES256"},
        S3 | {"ETag": f'"{WRONG}"', "x-amz-storage-class": "EXPRESS_ONEZONE"},
        {"x-amz-checksum-crc32": "AAAAAA==-2"},
        {"x-amz-checksum-crc32": "AAAAAA==", "x-amz-checksum-type": "COMPOSITE"},
    ],
    ids=str,
)
def test_what_is_no_checksum_of_the_object_is_not_taken_for_one(server, headers):
    url = put(server, SMALL, headers)
    assert same(read_all(url), SMALL)
    with pytest.raises(OSError, match=r"cannot verify.*no checksum"):
        read_all(url, verify=True)


@pytest.mark.parametrize("kind", ["content-md5", "crc32"])
def test_the_checksum_of_a_range_is_not_taken_for_the_objects(server, kind):
    assert same(read_all(put(server, SAMPLE, KINDS[kind](SMALL))), SAMPLE)


def test_verifying_says_what_stands_in_its_way(server):
    put(server, SAMPLE, S3)
    server.fault("status", status=405, method="HEAD", times=None)
    read = functools.partial(read_all, "s3://bucket/object", endpoint=server.url, **KEYS)
    assert same(read(), SAMPLE)
    with pytest.raises(OSError, match=r"cannot verify.*refuses"):
        read(verify=True)
    with pytest.raises(OSError, match=r"cannot verify.*kind of store"):
        read_all(f"{server.hdfs_url}/bucket/object", verify=True)
    server.reset()
    stored = gzip.compress(SMALL)
    url = put(server, stored, KINDS["etag"](stored) | {"Content-Encoding": "gzip"})
    assert same(read_all(url), SMALL)
    assert same(read_all(url, decode=False, verify=True), stored)
    with pytest.raises(OSError, match=r"cannot verify.*decoded"):
        read_all(url, verify=True)


@pytest.mark.parametrize("data", [SMALL, SAMPLE], ids=len)
def test_a_real_store_has_a_checksum_of_what_was_written(s3, data):
    with hr.open("s3://private/checked", "w") as file:
        file.write(data)
    assert same(read_all("s3://private/checked", verify=True), data)
    assert same(read_all(s3.presign("private/checked"), verify=True), data)


@pytest.mark.parametrize("mode", ["w", "x"])
@pytest.mark.parametrize("step", [len(LARGE), 3 * MiB + 1])
def test_a_real_store_has_a_checksum_of_what_came_in_parts(s3, mode, step):
    url = f"s3://private/parts-{mode}-{step}"
    with hr.open(url, mode) as file:
        for start in range(0, len(LARGE), step):
            file.write(LARGE[start : start + step], start)
    assert same(read_all(url, verify=True), LARGE)


@pytest.mark.parametrize("status", [400, 501, None], ids=["invalid", "not implemented", "ignored"])
def test_a_store_that_lacks_crcs_gets_an_md5_of_each_part(server, status):
    if status:
        server.fault("status", status=status, code="InvalidArgument", target="uploads")
    write_all("s3://bucket/object", LARGE, endpoint=server.url, attempts=1, **KEYS)
    assert same(server.get("bucket/object"), LARGE)
    writes = [each for each in server.requests() if each.method != "GET"]
    asking = [each for each in writes if "x-amz-checksum" in str(each.headers)]
    assert asking == writes[:1]
    assert ["content-md5" in each.headers for each in server.requests("PUT")] == [True] * 3


@pytest.mark.parametrize("kind", ["FULL_OBJECT", "COMPOSITE"])
def test_a_store_that_takes_crcs_gets_those_that_it_has_agreed_to(server, kind):
    data = LARGE[: 8 * MiB + 1]
    reference = pytest.importorskip("google_crc32c").Checksum
    agreed = {"x-amz-checksum-algorithm": "CRC32C", "x-amz-checksum-type": kind}
    server.fault("headers", given=agreed, target="uploads")
    write_all("s3://bucket/object", data, endpoint=server.url, **KEYS)
    parts = sorted(server.requests("PUT"), key=lambda each: each.query["partNumber"])
    sent = [each.headers.get("x-amz-checksum-crc32c") for each in (*parts, server.requests()[-1])]
    expected = [text(reference(each).digest()) for each in (data[:-1], data[-1:], data)]
    assert sent == [*expected[:2], expected[2] if kind == "FULL_OBJECT" else None]
    assert not any("content-md5" in each.headers for each in parts)


@pytest.mark.parametrize("mode", ["w", "x"])
@pytest.mark.parametrize("kind", ["gcs", "azure"])
def test_what_came_in_parts_is_checked_on_the_other_clouds(request, kind, mode):
    if kind == "gcs":
        pytest.importorskip("google_crc32c")
    cloud = request.getfixturevalue(kind)
    url = f"{cloud.scheme}://private/object"
    write_all(url, LARGE, mode, token=cloud.token)
    assert same(read_all(url, token=cloud.token, verify=True), LARGE)
    cloud.objects["private/object"].data = LARGE[:-1] + bytes([LARGE[-1] ^ 1])
    with pytest.raises(OSError, match="damaged"):
        read_all(url, token=cloud.token)


def test_our_checksum_is_not_held_against_a_blob_that_another_program_has_extended(azure):
    write_all("az://private/object", LARGE, token=azure.token)
    azure.objects["private/object"].data += b"more"
    assert same(read_all("az://private/object", token=azure.token), LARGE + b"more")


def test_the_command_verifies(server, command, tmp_path):
    def copy(url):
        words = [command, "cp", "--verify", url, tmp_path / "copy"]
        return subprocess.run(words, capture_output=True, text=True, timeout=100)

    assert "cannot verify" in copy(server.put("unchecked", SMALL)).stderr
    data = LARGE * 5  # The command reads further ahead than a hash lets bytes wait.
    url = put(server, data, KINDS["etag"](data))
    assert copy(url).returncode == 0
    assert same((tmp_path / "copy").read_bytes(), data)
    (tmp_path / "copy").unlink()
    server.fault("flip_bit", at=len(data) - 1, times=None)
    assert "damaged" in copy(url).stderr
    assert not (tmp_path / "copy").exists()


def test_verifying_applies_over_tls(nginx):
    url = nginx.https_url + nginx.put("unchecked", SMALL)
    with pytest.raises(OSError, match="cannot verify"):
        read_all(url, ca_bundle=nginx.ca_file, verify=True)
