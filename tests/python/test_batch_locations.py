"""Ranges in a list of locations, and one size for all."""

import numpy as np
import pytest

import headrace as hr
from samples import SAMPLE

BLOCK = 48


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_paged_cache_moves_with_one_call_for_each_layer(gpu, tmp_path, device):
    random = np.random.default_rng(1)
    values = random.integers(0, 256, (3, 40, BLOCK), "uint8")
    layers, copies = ([hr.empty((40, BLOCK), device=device) for _ in values] for _ in range(2))
    paths = [tmp_path / str(number) for number in range(8)]
    pages, order = random.permutation(40), random.permutation(40)
    files, places = order // 5, order % 5

    writes, reads = hr.Batch(), hr.Batch()
    for number, layer in enumerate(layers):
        hr.copy(layer, values[number])
        ranges = (number * 5 + places) * BLOCK, BLOCK, pages * BLOCK
        writes.write_ranges(paths, layer, *ranges, location_indices=files)
        reads.read_ranges(paths, copies[number], *ranges, location_indices=files)
    assert len(writes) == 120
    assert writes.submit().result() == reads.submit().result() == values.nbytes

    stored = values[:, pages[np.argsort(order)]].reshape(3, 8, -1)
    for number, path in enumerate(paths):
        assert path.read_bytes() == stored[:, number].tobytes()
    assert [copy.to_bytes() for copy in copies] == [layer.tobytes() for layer in values]


def test_ranges_keep_their_order_among_open_and_named_files(file, tmp_path):
    (tmp_path / "short").write_bytes(b"abc")
    out, locations = bytearray(b"." * 12), (file, tmp_path / "short", str(tmp_path / "short"))
    batch = hr.Batch().read_ranges(locations, out, [1, 9, 0, 2], 3, location_indices=[1, 0, 2, 1])
    future = batch.submit(allow_short=True)
    assert list(future.report.piece_bytes) == [2, 3, 3, 1]
    assert out == b"bc." + SAMPLE[9:12] + b"abcc.."


@pytest.mark.parametrize("size", [2, np.int32(2), np.array(2)])
def test_one_size_serves_all_ranges(file, size):
    out = bytearray(4)
    assert hr.Batch().read_ranges(file, out, [8, 0], size).submit().result() == 4
    assert out == SAMPLE[8:10] + SAMPLE[:2]


def test_a_location_without_a_range_is_not_created(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    batch = hr.Batch().write_ranges(paths, b"xy", [0], 2, location_indices=[1])
    batch.write_ranges(paths, b"xy", [], 2, location_indices=[])
    assert batch.submit().result() == 2
    assert list(tmp_path.iterdir()) == paths[1:]


def test_one_file_that_is_listed_twice_is_checked_for_overlaps(tmp_path):
    batch = hr.Batch().write_ranges(
        [tmp_path / "a"] * 2, b"wxyz", [0, 1], 2, location_indices=[0, 1]
    )
    with pytest.raises(ValueError, match="pieces 0 and 1 overlap in the file"):
        batch.submit()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"location_indices": [0, 1, 3]}, ValueError, "range 2: .* index is 3, but there are 3"),
        ({"location_indices": [0, 1, 2]}, (ValueError, OSError), "data.bin"),
        ({"location_indices": [0, 1]}, ValueError, "location_indices has length 2"),
        ({"location_indices": np.array([0, 1, -1])}, ValueError, r"indices\[2\] is negative"),
        ({"location_indices": None}, TypeError, "needs location_indices"),
        ({"location": "one"}, TypeError, "must be a list"),
        ({"location": ["one", 2]}, TypeError, "int"),
        ({"sizes": 3}, ValueError, r"new' \(range 2\): .* do not fit"),
        ({"sizes": -1}, ValueError, "sizes"),
        ({"sizes": [2]}, ValueError, "sizes has length 1"),
    ],
)
def test_a_call_that_raises_adds_nothing(tmp_path, change, error, message):
    old, new, read_only = (tmp_path / name for name in ("old", "new", "data.bin"))
    old.write_bytes(b"kept")
    read_only.touch()
    out = bytearray(4)
    batch = hr.Batch().read(old, out)
    with hr.open(read_only) as file:
        call = {"location": [old, new, file], "sizes": 2, "location_indices": [0, 1, 1]} | change
        with pytest.raises(error, match=message):
            batch.write_ranges(data=bytes(6), offsets=[8, 10, 12], **call)
    assert len(batch) == 1
    assert batch.submit().result() == 4
    assert out == old.read_bytes() == b"kept"
    assert not new.exists()
    assert batch.write(new, b"12").submit().result() == 6
    assert new.read_bytes() == b"12"


def test_a_list_that_is_given_again_is_read_again(tmp_path):
    class Moving:
        def __fspath__(self):
            return str(tmp_path / self.name)

    batch, moving, locations = hr.Batch(), Moving(), [None]
    for name in "abcd":
        moving.name = name
        locations[0] = tmp_path / name if name in "ab" else moving
        batch.write_ranges(locations, name.encode(), [0], 1, location_indices=[0])
    assert batch.submit().result() == 4
    assert [(tmp_path / name).read_text() for name in "abcd"] == list("abcd")


def test_a_relative_name_in_a_list_follows_the_working_directory(tmp_path, monkeypatch):
    batch, locations = hr.Batch(), ["page"]
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        batch.write_ranges(locations, name.encode(), [0], 1, location_indices=[0])
    assert batch.submit().result() == 2
    assert [(tmp_path / name / "page").read_text() for name in "ab"] == ["a", "b"]


def test_a_list_serves_again_after_a_call_that_raised(tmp_path):
    batch, locations = hr.Batch(), [tmp_path / "a", tmp_path / "b"]
    with pytest.raises(ValueError, match="there are 2 locations"):
        batch.write_ranges(locations, b"xy", [0, 0], 1, location_indices=[0, 2])
    batch.write_ranges(locations, b"xy", [0, 0], 1, location_indices=[1, 0])
    assert batch.submit().result() == 2
    assert [path.read_text() for path in locations] == ["y", "x"]


def test_keywords_apply_to_the_list_of_their_own_call(path):
    batch, locations = hr.Batch(), [path]
    for route in ("buffered", "mapped"):
        batch.read_ranges(locations, bytearray(8), [0], 8, location_indices=[0], route=route)
    assert set(batch.submit().report.routes) == {"buffered", "mapped"}
