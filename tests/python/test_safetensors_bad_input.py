"""Malformed checkpoints are refused with the file's name and the cause."""

import gzip
import json
import struct

import numpy as np
import pytest

import headrace as hr
from safetensors_files import encode, entry, frame, model, write, write_shards

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
TENSOR = json.dumps(entry()).encode()


def one(**fields):
    return frame({"t": entry() | fields}, b"abcd")


BAD_FILES = [
    (b"", "empty"),
    (b"\x10\0\0", "truncated"),
    (one()[:20], "truncated"),
    (one()[:-1], "truncated at tensor 't'"),
    (encode(dict.fromkeys("qkv", np.ones(1)))[:-9], "truncated at tensor 'k'"),
    (encode(dict.fromkeys("qkv", np.ones(1)))[:-8], "truncated at tensor 'v'"),
    (one() + b"!", "1 trailing"),
    (LFS, "Git LFS pointer"),
    (b"PK\x03\x04" + b"\x14" * 40, "ZIP"),
    (b"<!DOCTYPE html><title>Not found</title>", "HTML"),
    (b"\xef\xbb\xbf\r\n\r\n<html><body>Sign in</body></html>", "an HTML"),
    (b"Invalid username or password.", "text that begins 'Invalid username"),
    (gzip.compress(one(), mtime=0), "gzip"),
    (b'{"abcd":{}}', "but JSON"),
    (b'{"weight_map": {}}', r"\.json"),
    (b"\xff" * 8 + b"{}", "too large"),
    (frame(b""), "not a JSON object"),
    (frame(b"[]"), "not a JSON object"),
    (frame(b'{"t":'), "not valid JSON"),
    (frame(b"{}{}"), "not valid JSON"),
    (frame(b"{}\0\0"), "not valid JSON"),
    (frame(b'{"\xff":' + TENSOR + b"}", b"abcd"), "UTF-8"),
    (frame(b'{"t":{"later":' + b"[" * 1_000_000), "limit of 32"),
    (frame(b'{"t":%s,"\\u0074":%s}' % (TENSOR, TENSOR), b"abcd"), "duplicate key 't'"),
    (frame(b'{"t":{"dtype":"I8",%s}' % TENSOR[1:], b"abcd"), "duplicate key 'dtype'"),
    (frame({"__metadata__": {"epoch": 3}}), "only strings.*'epoch' is a number"),
    (frame({"__metadata__": {"ema": True}}), "'ema' is a boolean"),
    (frame({"__metadata__": []}), "not an object"),
    (frame({"t": 5}), "'t' is not described"),
    (frame({"t": {"shape": [4], "data_offsets": [0, 4]}}, b"abcd"), "no dtype"),
    (frame({"\x1b[2J" + "x" * 999: {}}), r"'\\x1b\[2Jx+\.\.\.' has no dtype"),
    (one(dtype="F128", data_offsets=[4, 0]), "end before they begin"),
    (one(dtype=["U8"]), "dtype"),
    *((one(shape=shape), "shape") for shape in (4, [-4], [4.0], ["4"], [[4]], [True], [2**63])),
    (one(shape=[1] * 64 + [4]), "more than 64 dimensions"),
    (one(shape=[2**62 + 1, 4]), "overflows"),
    (one(shape=[5]), "needs 5 bytes"),
    (one(dtype="F4", shape=[7]), "whole bytes"),
    *(
        (one(data_offsets=pair), "data_offsets")
        for pair in ([0], [0, 4, 4], [4, 0], [-4, 0], [0, 2**64 + 4], None)
    ),
    (one(data_offsets=[2**64 - 5, 2**64 - 1]), "hole"),
    (frame({"a": entry(), "b": entry(begin=5, end=9)}, bytes(9)), "hole of 1 bytes before .*'b'"),
    (frame({"a": entry(), "b": entry(begin=3, end=7)}, bytes(7)), "'a' and 'b' overlap"),
]


@pytest.mark.parametrize(("content", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_malformed_file(tmp_path_factory, content, cause):
    path = tmp_path_factory.mktemp("folder") / "bad.safetensors"
    path.write_bytes(content)
    for function in (hr.safetensors.info, hr.safetensors.load, hr.safetensors.iterate):
        with pytest.raises(ValueError, match=rf"bad\.safetensors': .*{cause}"):
            function(path)


@pytest.mark.parametrize("name", ["huge.safetensors", "huge.json"])
def test_over_the_size_limit_nothing_more_is_read(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.write(struct.pack("<Q", 100_000_001) + b"{")
        file.truncate(200_000_000)
    with hr.record() as report, pytest.raises(ValueError, match="the limit is 100000000"):
        hr.safetensors.info(tmp_path / name)
    assert report.bytes < 100_000


def test_a_bad_last_shard_is_found_before_any_data_moves(tmp_path):
    index = write_shards(tmp_path, {"a": np.ones(4), "b": np.ones(4)})
    last = tmp_path / "model-00002-of-00002.safetensors"
    last.write_bytes(last.read_bytes()[:-1])
    out = {"a": np.zeros(4), "b": np.zeros(4)}
    with pytest.raises(ValueError, match=rf"{last.name}.*truncated"):
        hr.safetensors.load_into(index, out)
    assert not out["a"].any()
    last.unlink()
    with pytest.raises(FileNotFoundError, match=last.name):
        hr.safetensors.iterate(index)


@pytest.mark.parametrize(
    "shard", ["../t", "in/../../t", "{outside}/t", "file://{outside}/t", "..\\t", "t\0", "", "."]
)
def test_an_index_cannot_leave_its_folder(tmp_path, shard):
    write(tmp_path / "t", {"t": np.ones(1)})
    (tmp_path / "model" / "in").mkdir(parents=True)
    index = tmp_path / "model" / "index.json"
    index.write_text(json.dumps({"weight_map": {"t": shard.format(outside=tmp_path)}}))
    with pytest.raises(ValueError, match=r"index\.json.*outside"):
        hr.safetensors.load(index)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (LFS, "Git LFS pointer"),
        (b"\n<!doctype html><title>Sign in</title>", "an HTML"),
        (b"[]", "not a JSON object"),
        (b'{"hidden_size": 8}', "no weight_map"),
        (b'{"weight_map": []}', "not an object"),
        (b'{"weight_map": {"t": 1}}', "'t' is not a string"),
        (b'{"weight_map": {"t": "a", "t": "b"}}', "duplicate key 't'"),
        (b'{"weight_map": {"u": "a"}}', "puts tensor 'u' in .*does not have it"),
        (b'{"metadata": ' + b"[" * 100_000, "limit of 32"),
        ('{"weight_map": {"t": "a"}}'.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_index(tmp_path, content, cause):
    write(tmp_path / "a", {"t": np.ones(1)})
    (tmp_path / "index.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"index\.json': .*{cause}"):
        hr.safetensors.load(tmp_path / "index.json")


def test_a_name_in_two_files(tmp_path):
    files = [write(tmp_path / f"{name}.safetensors", model()) for name in "ab"]
    with pytest.raises(ValueError, match=r"'flag' is a duplicate.*a\.safet.*b\.safet"):
        hr.safetensors.load(files)


def test_folders_without_one_whole_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="empty list"):
        hr.safetensors.load([])
    with pytest.raises(FileNotFoundError, match="neither"):
        hr.safetensors.load(tmp_path)
    write(tmp_path / "model-00001-of-00001-9f2c41d07be5.safetensors", model())
    with pytest.raises(FileNotFoundError, match=r"no index for .*9f2c41d07be5"):
        hr.safetensors.load(tmp_path)


def test_a_number_among_the_metadata_to_save_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"'epoch'.*must be a str, not int"):
        hr.safetensors.save(model(), tmp_path, {"epoch": 3})


def test_a_remote_index_cannot_leave_its_folder_by_escapes(server):
    server.put("outside", encode({"t": np.ones(1)}))
    url = server.put("model/index.json", b'{"weight_map": {"t": "%2e%2e/outside"}}')
    with pytest.raises(FileNotFoundError):
        hr.safetensors.load(url)
    server.put("model/%2e%2e/outside", encode({"t": np.zeros(1)}))
    assert hr.safetensors.load(url) == {"t": bytes(8)}
