"""CheckpointReader and CheckpointWriter in one process, against torch's own."""

import io
import json
import pickle
import random
import weakref

import pytest

pytest.importorskip("torch")

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import _extension
from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner

import headrace as hr
from dcp_samples import (
    ALONE,
    edited_metadata,
    fails_with,
    load,
    place_of,
    save,
    version,
    version_at,
)
from headrace.torch._dcp import _filling, _reader, _writer
from test_store_contract import WRITABLE, make_store

pytestmark = ALONE

DTYPES = [
    getattr(torch, name)
    for name in [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "int64",
        "int16",
        "uint8",
        "bool",
        "complex64",
        "complex128",
        "uint16",
        "float8_e4m3fn",
    ]
]


@pytest.fixture
def device(placed):
    return placed[1]


def laid_out(rng, shape, dtype, device):
    """Zeros of that shape, with permuted axes and with gaps."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 2]) for _ in shape]
    extents = [shape[axis] * step + 1 for axis, step in zip(order, steps, strict=True)]
    if rng.random() < 0.4:
        return torch.zeros(shape, dtype=dtype, device=device)
    part = torch.zeros(extents, dtype=dtype, device=device)[
        (*(slice(1, None, step) for step in steps), ...)
    ]
    return part.permute([order.index(axis) for axis in range(len(shape))])


def random_pair(rng, device, depth=0):
    """A nested state, and one to load it into, whose tensors are laid out otherwise."""
    kind = rng.choice(["tensor"] * 4 + ["value", "dict", "list"]) if 0 < depth < 4 else None
    if depth == 0 or kind == "dict":
        pairs = {f"k{n}": random_pair(rng, device, depth + 1) for n in range(rng.randint(2, 7))}
        return tuple({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
    if kind == "list":
        pairs = [random_pair(rng, device, depth) for _ in range(2)] + [random_pair(rng, device, 4)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if kind == "value":
        return rng.choice([None, 7, 2**70, 0.5, "é", b"\xff", (1, "a"), {3, 4}]), "unset"
    shape = [rng.choice([0, 1, 2, 3, 5, 17, 40]) for _ in range(rng.randint(0, 3))]
    dtype = rng.choice(DTYPES)
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    values = torch.randint(0, 9, shape, generator=generator).float().to(dtype)
    return laid_out(rng, shape, dtype, device).copy_(values), laid_out(rng, shape, dtype, device)


def assert_equal(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist()
    else:
        assert actual == expected


@pytest.mark.parametrize("seed", range(8))
def test_random_states_go_both_ways(tmp_path, device, seed):
    def pair():
        return random_pair(random.Random(seed), device)

    state, _ = pair()
    dcp.save(state, checkpoint_id=tmp_path / "theirs")
    save(state, tmp_path / "ours")
    dcp.async_save(state, storage_writer=hr.torch.CheckpointWriter(tmp_path / "async")).result()
    for folder in ("theirs", "ours"):
        assert_equal(load(pair()[1], tmp_path / folder), state)
    for folder in ("ours", "async"):
        _, blank = pair()
        dcp.load(blank, checkpoint_id=tmp_path / folder)
        assert_equal(blank, state)


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_another_type_is_converted_as_torch_does(tmp_path, device):
    types = DTYPES[:9]
    values = torch.rand(33, 5, dtype=torch.float64) * 100
    names = {f"{one}{other}": (one, other) for one in types for other in types}
    save({name: values.to(device, one) for name, (one, _) in names.items()}, tmp_path)
    ours, theirs = (
        {name: torch.zeros(33, 5, dtype=to, device=device) for name, (_, to) in names.items()}
        for _ in range(2)
    )
    dcp.load(theirs, checkpoint_id=tmp_path)
    assert_equal(load(ours, tmp_path), theirs)


def test_lazily_conjugated_tensors_keep_their_values(tmp_path, device):
    values = torch.randn(4, 3, dtype=torch.complex64, device=device)
    state = {"conj": values.conj(), "neg": values.conj().imag, "plain": values}
    dcp.save(state, checkpoint_id=tmp_path / "theirs")
    save(state, tmp_path / "ours")
    dcp.async_save(state, storage_writer=hr.torch.CheckpointWriter(tmp_path / "async")).result()
    for folder in tmp_path.iterdir():
        blank = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
        blank["plain"] = blank["plain"].conj()
        assert_equal(load(blank, folder), state)


def test_destinations_may_share_memory(tmp_path, device):
    def views(flat):
        return {
            "part": flat[10:30],
            "flat": flat,
            "tied": flat,
            "odd": flat[1::2],
            "end": flat[90:],
        }

    state = views(torch.arange(100.0, device=device))
    save(state, tmp_path)
    assert_equal(load(views(torch.zeros(100, device=device)), tmp_path), state)


def test_a_packed_type_goes_through_torch(tmp_path):
    def state(factor):
        packed = torch.full((4,), factor, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        return {"packed": packed}

    dcp.save(state(2), checkpoint_id=tmp_path / "theirs")
    save(state(2), tmp_path / "ours")
    dcp.async_save(state(2), storage_writer=hr.torch.CheckpointWriter(tmp_path / "async")).result()
    for folder in tmp_path.iterdir():
        loaded = load(state(1), folder)
        assert loaded["packed"].view(torch.uint8).eq(2).all()


def test_autograd_notices_a_load(tmp_path):
    weight = torch.nn.Parameter(torch.ones(3))
    save({"weight": weight}, tmp_path)
    loss = (weight * weight).sum()
    load({"weight": weight}, tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_state_can_be_rebuilt_from_the_metadata(tmp_path):
    save(version(3), tmp_path)
    state = {}
    dcp.state_dict_loader._load_state_dict(
        state,
        hr.torch.CheckpointReader(tmp_path),
        no_dist=True,
        planner=_EmptyStateDictLoadPlanner(),
    )
    assert_equal(state, version(3))


def test_only_the_tensors_asked_for_are_read(tmp_path):
    save({"small": torch.ones(1 << 16), "large": torch.ones(1 << 20)}, tmp_path)
    with hr.record() as report:
        assert load({"small": torch.zeros(1 << 16)}, tmp_path)["small"].all()
    assert 4 << 16 <= report.bytes < 5 << 16


def test_a_file_for_each_item_is_read_in_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(_reader, "_FILES_AT_ONCE", 2)
    dcp.save(version(4), storage_writer=dcp.FileSystemWriter(tmp_path, single_file_per_rank=False))
    assert version_at(tmp_path) == 4


def test_a_planner_may_lend_one_buffer_for_every_read(tmp_path, device, monkeypatch):
    scratch = torch.zeros(50, device=device)

    class Doubling(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            return scratch

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(tensor * 2)

    monkeypatch.setattr(_filling, "_PASSING_BYTES", 500)
    save({str(n): torch.full((50,), float(n)) for n in range(10)}, tmp_path)
    state = load({str(n): torch.zeros(50, device=device) for n in range(10)}, tmp_path, Doubling())
    assert all(tensor.eq(2 * int(name)).all() for name, tensor in state.items())


def test_few_of_a_planners_temporaries_live_at_once(tmp_path, device, monkeypatch):
    made, alive = [], []

    class Halving(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            data = super().resolve_data(item).half()
            made.append(weakref.ref(data.untyped_storage()))
            alive.append(sum(each() is not None for each in made))
            return data

    monkeypatch.setattr(_writer, "_TEMPORARY_BYTES", 300)
    state = {str(n): torch.full((50,), float(n), device=device) for n in range(20)}
    save(state, tmp_path, Halving())
    assert 3 <= max(alive) <= 4
    assert_equal(load({name: torch.zeros(50) for name in state}, tmp_path), state)


def test_a_planner_may_have_its_own_format_for_values(tmp_path):
    class Saving(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return io.BytesIO(json.dumps(value).encode())

    class Loading(dcp.DefaultLoadPlanner):
        def load_bytes(self, item, value):
            self.original_state_dict[item.dest_index.fqn] = json.load(value)

    state = {"list": [1, "two"], "number": 0, "text": "cos\nsystem\n", "none": None}
    save(state, tmp_path, Saving())
    assert load(dict.fromkeys(state, ""), tmp_path, Loading()) == state


def test_compressed_items_are_decoded(tmp_path):
    if not _extension.ZStandard.is_available():
        pytest.skip("torch finds no zstd module")
    writer = dcp.FileSystemWriter(tmp_path, _extensions=[_extension.ZStandard()])
    dcp.save(version(5), storage_writer=writer)
    with hr.record() as report:
        assert version_at(tmp_path) == 5
    assert any("stream transforms" in reason for reason in report.reasons)


def test_checkpoint_id_chooses_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer, reader = hr.torch.CheckpointWriter("unused"), hr.torch.CheckpointReader("unused")
    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
    for number, name in enumerate(["a/b", "c", "c"]):
        saved = dcp.save(
            version(number), storage_writer=writer, checkpoint_id=name, planner=planner
        )
        state = version(-1)
        dcp.load(state, storage_reader=reader, checkpoint_id=tmp_path / name)
        assert_equal(state, version(number))
        assert reader.read_metadata().storage_meta.save_id == saved.storage_meta.save_id
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]
    monkeypatch.chdir("/")
    for same in (writer, reader, *pickle.loads(pickle.dumps((writer, reader)))):
        assert same.checkpoint_id == str(tmp_path / "c")


@pytest.mark.parametrize("kind", WRITABLE)
def test_every_store_holds_a_checkpoint(kind, request):
    store = make_store(kind, request)
    store.put("notes.txt", b"mine")
    store.put("__7_0-0123456789abcdef.distcp", b"of a killed save")
    for number in (1, 2):
        save(version(number), store.root, **store.options)
        assert version_at(store.root, **store.options) == number
    metadata, data, notes = sorted(store.names())
    assert (metadata, data[:6], notes) == (".metadata", "__0_0-", "notes.txt")


@pytest.mark.parametrize("kind", ["http", "hub"])
def test_a_server_is_read_but_not_written(kind, request, tmp_path):
    store = make_store(kind, request)
    dcp.save(version(6), checkpoint_id=tmp_path / "saved")
    for path in (tmp_path / "saved").iterdir():
        store.put(path.name, path.read_bytes())
    assert version_at(store.root, **store.options) == 6
    assert hr.torch.CheckpointReader.validate_checkpoint_id(store.root)
    assert not hr.torch.CheckpointWriter.validate_checkpoint_id(store.root)
    with pytest.raises(ValueError, match="cannot be written"):
        hr.torch.CheckpointWriter(store.root, **store.options)


def move(**fields):
    return lambda metadata: vars(place_of(metadata, "b")).update(fields)


def reshape(metadata):
    metadata.state_dict_metadata["b"].chunks[0].sizes = torch.Size([301, 7])


def shrink(metadata):
    metadata.state_dict_metadata["b"].chunks[0].sizes = torch.Size([100, 7])


def swap(metadata):
    vars(place_of(metadata, "b")).update(vars(place_of(metadata, "other")))


def overlap(metadata):
    place_of(metadata, "b").offset = place_of(metadata, "a").offset + 64


def shift(metadata):
    place_of(metadata, "other").offset += 1
    swap(metadata)


@pytest.mark.parametrize(
    ("edit", "kind", "texts"),
    [
        (move(relative_path="../x.distcp"), ValueError, [".metadata", "'b'", "not inside"]),
        (move(relative_path="/x.distcp"), ValueError, [".metadata", "not inside"]),
        (move(relative_path="gone.distcp"), FileNotFoundError, ["gone.distcp", "missing"]),
        (move(offset=-1), ValueError, [".metadata", "'b'", "offset is -1"]),
        (move(offset=1 << 60), ValueError, [".distcp", "'b'", "the file has only"]),
        (overlap, ValueError, [".metadata", "'a' and 'b' overlap"]),
        (move(length=900), ValueError, [".distcp"]),
        (move(transform_descriptors=["stream.odd/1"]), ValueError, [".distcp", "stream.odd"]),
        (shift, ValueError, [".distcp"]),
        (swap, ValueError, [".distcp", "'b'", "shape [7, 300]", "says [300, 7]"]),
        (reshape, ValueError, [".metadata", "'b'", "a chunk of [301, 7]"]),
        (shrink, ValueError, [".metadata", "only 700 of the 2100 elements of 'b'"]),
        (lambda metadata: metadata.storage_data.clear(), ValueError, ["no file holds it"]),
    ],
)
def test_inconsistent_metadata_is_named(tmp_path, edit, kind, texts):
    save({"other": torch.ones(7, 300), **version(1)}, tmp_path)
    with edited_metadata(tmp_path) as metadata:
        edit(metadata)
    with fails_with(kind, tmp_path, *texts):
        load(version(0), tmp_path)


def test_a_folder_without_a_checkpoint_is_named(tmp_path):
    with fails_with(FileNotFoundError, tmp_path / ".metadata"):
        load(version(0), tmp_path)
