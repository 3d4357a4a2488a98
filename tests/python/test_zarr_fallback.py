"""The codecs and types that are read through zarr-python."""

import bz2
import json
import pickle
import shutil
import threading
import tracemalloc

import numpy as np
import pytest

import headrace as hr
from headrace.zarr import _calls, _source, _supplier
from samples import eventually
from zarr_samples import (
    assert_same,
    check_random_reads,
    create,
    crops,
    noise,
    numcodecs,
    random_slices,
    zarr,
)

BZ2 = {"zarr_format": 2, "compressors": numcodecs.BZ2()}
VALUES = np.arange(600, dtype="i4").reshape(20, 30)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "a.zarr"


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(("shape", "dtype"), [((), "f4"), ((90,), ">i2"), ((9, 12, 5), ">f8")])
def test_another_codec(request, monkeypatch, root, device, shape, dtype):
    if device != "cpu":
        request.getfixturevalue("gpu")
    monkeypatch.setattr(_supplier, "_BAND_BYTES", 40)
    rng = np.random.default_rng(len(shape))
    values = noise(rng, shape, dtype)
    create(root, values, chunks=tuple(length // 2 for length in shape), order="F", **BZ2)
    array = pickle.loads(pickle.dumps(hr.zarr.open(root / ".zarray")))
    assert (array.shape, array.dtype) == (shape, np.dtype(dtype[-2:]))
    for _ in range(3):
        check_random_reads(rng, array, values.astype(array.dtype), device)


@pytest.mark.parametrize("options", [BZ2, {"zarr_format": 2}])
def test_the_named_metadata_decides_where_a_folder_has_both(root, tmp_path, options):
    create(root, VALUES, **options)
    create(tmp_path / "newer", -VALUES)
    shutil.copytree(tmp_path / "newer", root, dirs_exist_ok=True)
    assert_same(hr.zarr.load(root / ".zarray"), VALUES)
    assert_same(hr.zarr.load(root), -VALUES)
    copy = pickle.loads(pickle.dumps(hr.zarr.open(root / ".zarray")))
    assert copy.zarr_format == 2
    assert_same(copy.read(), VALUES)


def test_the_report_says_so(root):
    create(root, VALUES, attributes={"a": 1}, chunks=(5, 30), **BZ2)
    with hr.record() as recorded:
        assert_same(hr.zarr.load(root), VALUES)
    array = hr.zarr.open(root)
    for report in recorded, array.read_async().report:
        assert any("zarr-python" in reason and "'bz2'" in reason for reason in report.reasons)
        assert report.bytes >= VALUES.nbytes
    assert (array.chunks, array.shards, array.attributes()) == ((5, 30), None, {"a": 1})


@pytest.mark.parametrize(
    "values",
    [
        VALUES.astype(">M8[s]"),
        VALUES.astype("U3"),
        VALUES.astype([("x", "f4"), ("n", "u2")]),
        VALUES.astype("U3").astype("T")
        if hasattr(np.dtypes, "StringDType")
        else VALUES.astype("S3"),
    ],
    ids=lambda values: values.dtype.kind,
)
def test_another_type(monkeypatch, root, values):
    monkeypatch.setattr(_supplier, "_BAND_BYTES", 200)
    create(root, values, chunks=(7, 8), zarr_format=2)
    array, rng = hr.zarr.open(root), np.random.default_rng(0)
    values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())
    assert array.dtype == values.dtype
    for _ in range(5):
        slices, expected = random_slices(rng, values)
        assert_same(array.read(slices, framework="numpy"), expected.astype(values.dtype))
    assert_same(array.read(np.s_[:0], framework="numpy"), values[:0])
    origins, out = [[0, 1], [15, 20]], np.empty((2, 5, 4), values.dtype)
    future = array.read_boxes_async(origins, (5, 4), out=out)
    assert future.wait(60)
    assert_same(out, crops(values, origins, (5, 4)))
    assert future.result() is out
    for options in {}, {"framework": "numpy", "dtype": "f4"}, {"out": np.empty((20, 30))}:
        with pytest.raises(ValueError, match="only framework='numpy' has"):
            hr.zarr.load(root, **options)


@pytest.mark.parametrize(
    ("values", "options", "key"),
    [
        (VALUES, {"chunks": (10, 30), **BZ2}, "1.0"),
        (VALUES.astype("M8[s]"), {"chunks": (5, 5), "shards": (10, 15)}, "c/1/1"),
        (np.array(5), BZ2, "0"),
    ],
)
def test_damage_is_a_value_error_with_its_key(root, values, options, key):
    create(root, values, **options)
    (root / key).write_bytes(b"BZh9 nonsense")
    future = hr.zarr.open(root).read_async(framework="numpy")
    for _ in range(2):
        with pytest.raises(ValueError, match=f"a.zarr/{key}' through zarr-python"):
            future.result(60)


def test_the_search_for_a_damaged_key_ends_there(monkeypatch, root):
    """Each key that it tries is decoded whole, and may be a large shard."""
    create(root, VALUES, chunks=(10, 6), **BZ2)
    (root / "0.1").write_bytes(b"BZh9 nonsense")
    tried, read = [], zarr.Array.get_block_selection
    monkeypatch.setattr(
        zarr.Array, "get_block_selection", lambda *a, **k: tried.append(a[1]) or read(*a, **k)
    )
    with pytest.raises(ValueError, match=r"a\.zarr/0\.1' through zarr-python"):
        hr.zarr.open(root).read()
    assert tried == [(0, 0), (0, 1)]


def test_a_read_that_has_failed_looks_for_no_damaged_key(monkeypatch, root):
    create(root, VALUES, chunks=(10, 6), **BZ2)
    array, looked, earlier = hr.zarr.open(root), [], set(threading.enumerate())
    create(root, VALUES.astype("f8"), chunks=(10, 6), zarr_format=2, overwrite=True)
    monkeypatch.setattr(zarr.Array, "get_block_selection", lambda *a, **k: looked.append(1))
    with pytest.raises(OSError, match="replaced or made smaller"):
        array.read()
    for thread in set(threading.enumerate()) - earlier:
        if thread.name == "hr-zarr-python":
            thread.join(60)
    assert not looked


def test_crops_decode_a_chunk_that_they_share_once(monkeypatch, root):
    create(root, VALUES, chunks=(10, 6), **BZ2)
    decoded, decompressor = [], bz2.BZ2Decompressor
    monkeypatch.setattr(bz2, "BZ2Decompressor", lambda: decoded.append(1) or decompressor())
    # The first ones share four chunks, and the last has two of its own.
    origins = [[row, row // 2] for row in range(10)] + [[0, 22]]
    assert_same(hr.zarr.open(root).read_boxes(origins, (5, 4)), crops(VALUES, origins, (5, 4)))
    assert len(decoded) == 6


def test_dates_take_little_memory_beside_the_result(monkeypatch, root):
    values = np.arange(1 << 20).astype("M8[s]")
    create(root, values, chunks=(1 << 14,))
    monkeypatch.setattr(_supplier, "_BAND_BYTES", 1 << 17)
    array, out = hr.zarr.open(root), np.empty_like(values)
    tracemalloc.start()
    try:
        array.read(out=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same(out, values)
    assert peak < values.nbytes / 2


def test_many_reads_take_turns_and_may_be_cancelled_meanwhile(monkeypatch, root):
    create(root, VALUES, **BZ2)
    entered, may_go_on, values = [], threading.Event(), _source.Source.values

    def held(source, axes):
        entered.append(axes)
        may_go_on.wait(60)
        return values(source, axes)

    monkeypatch.setattr(_source.Source, "values", held)
    array, turns = hr.zarr.open(root), _calls._READS_AT_ONCE
    reads = [array.read_async(row) for row in range(turns)]
    assert eventually(lambda: len(entered) == turns)
    *reads, last = reads + [array.read_async(row) for row in range(turns, 20)]
    assert last.cancel()
    assert last.wait(30)
    assert len(entered) == turns
    may_go_on.set()
    for row, read in enumerate(reads):
        assert_same(read.result(60), VALUES[row])


def test_a_read_ends_without_waiting_for_zarr_python(monkeypatch, root):
    create(root, VALUES, **BZ2)
    entered, left = threading.Event(), threading.Event()
    monkeypatch.setattr(_source.Source, "values", lambda *_: entered.set() or left.wait(60))
    future = hr.zarr.open(root).read_async()
    assert entered.wait(60)
    assert future.cancel()
    assert future.wait(30)
    left.set()


@pytest.mark.parametrize(
    ("codec", "message"),
    [("pickle", "could run any code"), ("unheard", "nor can zarr-python.*unheard")],
)
def test_codecs_that_nobody_reads(root, codec, message):
    zarr.create_array(root, shape=(3,), dtype=str, zarr_format=2)
    metadata = json.loads((root / ".zarray").read_text())
    (root / ".zarray").write_text(json.dumps({**metadata, "compressor": {"id": codec}}))
    with pytest.raises(ValueError, match=message):
        hr.zarr.load(root)


def test_without_zarr_python(python, tmp_path):
    create(tmp_path / "native", VALUES)
    create(tmp_path / "other", VALUES, **BZ2)
    code = """
        import pydoc, sys
        sys.modules.update(zarr=None, numcodecs=None)
        import headrace as hr
        assert "decoder" in pydoc.render_doc(hr.zarr, renderer=pydoc.plaintext)
        assert hr.zarr.load(sys.argv[1] + "/native", framework="numpy").sum() == 599 * 300
        try:
            hr.zarr.load(sys.argv[1] + "/other")
        except ValueError as error:
            print(error)
    """
    output = python(code, tmp_path).stdout
    assert "the codec 'bz2'" in output
    assert "install zarr" in output
