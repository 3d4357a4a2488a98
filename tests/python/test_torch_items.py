"""The tensors of archives that are read without unpickling: items of a file, and state dicts."""

import os

import pytest

import headrace as hr

torch = pytest.importorskip("torch")

from headrace.torch._archive import open_items, open_state_dicts  # noqa: E402
from headrace.torch._load import load_item  # noqa: E402
from torch_archives import Call, saved  # noqa: E402
from torch_states import assert_same  # noqa: E402

BASE = torch.arange(120.0).reshape(4, 5, 6)
PLAIN = {
    "dense": BASE,
    "permuted": BASE.permute(2, 0, 1),
    "gaps": BASE[1:, ::2, 3],
    "broadcast": BASE[0, 0].expand(3, 6),
    "overlapping": BASE.flatten().unfold(0, 4, 2),
    "scalar": BASE[1, 2, 3],
    "empty": BASE[4:],
    "parameter": torch.nn.Parameter(BASE.bfloat16()),
    "untyped": BASE.to(torch.uint16)[2:],
}
OTHERS = {"conjugate": torch.ones(2, dtype=torch.cfloat).conj(), "list": [BASE], "number": 3}


def joined(values):
    data, places = b"odd", {}
    for name, value in values.items():
        item = saved(value)
        places[name] = len(data), len(item)
        data += item
    return data, places


def opened(location, places):
    return open_items((name, location, *place) for name, place in places.items())


def assert_values(loaded, expected):
    assert loaded.keys() == expected.keys()
    for name, tensor in expected.items():
        assert loaded[name].dtype == tensor.dtype
        assert loaded[name].cpu().tolist() == tensor.tolist(), name


def test_items_have_their_values_whatever_their_strides(tmp_path, placed):
    data, places = joined(PLAIN | OTHERS)
    (tmp_path / "items").write_bytes(data)
    with hr.open(tmp_path / "items") as file:
        checkpoint, left_out = opened(file, places)
        assert_values(checkpoint.load(placed[1], "torch"), PLAIN)
        assert_same({name: load_item(file, *places[name]) for name in OTHERS}, OTHERS)
    assert left_out.keys() == OTHERS.keys()


def test_many_items_at_a_url_are_listed_from_their_ends(server):
    values = {str(n): torch.full((1 << 19,), n) for n in range(5)}
    data, places = joined(values)
    with hr.record() as report:
        checkpoint, _ = opened(server.put("items", data), places)
    assert report.bytes <= 5 * 2048
    assert_values(checkpoint.load(framework="torch", names=["3"]), {"3": values["3"]})


def test_a_damaged_item_is_named_by_its_offset(tmp_path):
    data, places = joined({"a": BASE, "b": BASE})
    (tmp_path / "items").write_bytes(data[:-1])
    with pytest.raises(ValueError, match=f"item at byte {places['b'][0]} of .*items.*cut short"):
        opened(tmp_path / "items", places)


def test_items_of_one_size_keep_their_own_layouts_and_checksums(tmp_path):
    values = {str(n): (BASE + n).reshape(shape) for n, shape in enumerate([(4, 30), (30, 4)] * 2)}
    data, places = joined(values)
    assert len({length for _, length in places.values()}) == 1
    (tmp_path / "items").write_bytes(data)
    assert_values(opened(tmp_path / "items", places)[0].load(framework="torch"), values)

    start = places["3"][0]
    damaged = data[:start] + data[start:].replace(b"K\x1eK\x04", b"K\x1dK\x04", 1)
    (tmp_path / "items").write_bytes(damaged)
    with pytest.raises(ValueError, match=f"item at byte {start} .*CRC"):
        opened(tmp_path / "items", places)


def test_state_dicts(tmp_path):
    shards = [PLAIN | {"tied": BASE}, torch.nn.BatchNorm1d(2).state_dict()]
    files = [tmp_path / f"{n}.bin" for n in range(2)]
    for shard, file in zip(shards, files, strict=True):
        torch.save(shard, file)
    assert_values(open_state_dicts(files).load(framework="torch"), shards[0] | shards[1])


@pytest.mark.parametrize(
    "state", [{"model": {"a": BASE}}, {1: BASE}, {"a": BASE, "b": Call(os.getpid)}, BASE]
)
def test_anything_else_is_no_state_dict_and_the_report_says_so(tmp_path, state):
    torch.save(state, tmp_path / "other.bin")
    with hr.record() as report:
        assert open_state_dicts([tmp_path / "other.bin"]) is None
    assert any("other.bin" in reason and "not a dict" in reason for reason in report.reasons)
