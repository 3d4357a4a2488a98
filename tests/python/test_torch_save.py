"""`hr.torch.save` against stock torch. Kills, and archives beyond 4 GiB, are tested in C++."""

import gc
import io
import pickle
import shutil
import subprocess
import threading
import warnings
import weakref
import zipfile

import numpy as np
import pytest

import headrace as hr
from raw_cuda import slow_fill
from samples import MiB
from test_store_contract import WRITABLE, make_store

torch = pytest.importorskip("torch")

from torch.utils.serialization import config  # noqa: E402

from headrace.torch import _pickling, _save  # noqa: E402
from torch_states import DTYPES, assert_same, random_state  # noqa: E402

# torch calls some kinds of tensor beta or deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Tagged(torch.Tensor):
    pass


@pytest.fixture
def target(tmp_path):
    return tmp_path / "state.pt"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("real_gpu")
        if not torch.cuda.is_available():
            pytest.skip("this torch has no CUDA")
    return request.param


def by_torch(state):
    file = io.BytesIO()
    torch.save(state, file)
    return io.BytesIO(file.getvalue())


def records(file):
    """Reading a record checks its CRC."""
    with zipfile.ZipFile(file) as archive:
        kept = [info for info in archive.infolist() if "serialization_id" not in info.filename]
        return {info.filename: archive.read(info) for info in kept}


def header_offsets(file):
    with zipfile.ZipFile(file) as archive:
        return {info.filename: info.header_offset for info in archive.infolist()}


def assert_as_torch_saves(state, target):
    hr.torch.save(state, target)
    ours, theirs = records(target), records(by_torch(state))
    # The pickle repeats a GPU's name where ours refers back to it.
    if b"cuda" in ours["archive/data.pkl"]:
        del ours["archive/data.pkl"], theirs["archive/data.pkl"]
    else:
        assert header_offsets(target).items() <= header_offsets(by_torch(state)).items()
    assert ours == theirs


def test_this_torch_is_pickled_in_place():
    state = {"weight": torch.ones(3)}
    (storage,) = _pickling.pickled(state).storages
    assert storage.data_ptr() == state["weight"].data_ptr()


def test_random_states_load_as_if_torch_had_saved_them(target, device):
    for seed in range(40):
        state = random_state(seed, device)
        assert_as_torch_saves(state, target)
        expected = torch.load(by_torch(state), weights_only=True)
        assert_same(torch.load(target, weights_only=True), expected)


def test_all_else_that_torch_saves(target, device):
    plain = torch.arange(12.0, device=device)
    noted = plain.clone()
    noted.note = "kept"
    odd = [torch.complex32, torch.float4_e2m1fn_x2, torch.bits8, torch.uint64]
    state = [
        *(plain, noted, plain.as_subclass(Tagged)),
        *(plain.clone().untyped_storage(), plain.storage(), torch.empty(0, device=device)),
        *(plain.clone().view(dtype) for dtype in odd * 2),
        torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)).to(device),
        *(torch.nn.LazyLinear(2), np.arange(3), range(4), torch.sparse_coo),
    ]
    assert_as_torch_saves(state, target)
    assert len(torch.load(target, weights_only=False)) == len(state)


def test_a_dtensor(target, tmp_path):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    store = torch.distributed.FileStore(str(tmp_path / "group"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        sharded = distribute_tensor(torch.arange(6.0), init_device_mesh("cpu", (1,)), [Shard(0)])
        assert_as_torch_saves(sharded, target)
        assert torch.load(target, weights_only=False).to_local().tolist() == list(range(6))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("alignment", [64, 4096])
def test_torch_computes_the_true_offsets(target, alignment):
    state = [torch.full((size,), 7, dtype=torch.uint8) for size in range(0, 130)]
    with config.patch({"save.storage_alignment": alignment}):
        hr.torch.save(state, target)
    stored = target.read_bytes()
    for tensor in torch.load(target, map_location="meta", weights_only=True):
        offset = tensor.untyped_storage()._checkpoint_offset
        assert offset % alignment == 0
        assert stored[offset : offset + len(tensor)] == b"\7" * len(tensor)
    with config.patch({"load.calculate_storage_offsets": True}):
        assert_same(torch.load(target, mmap=True, weights_only=True), state)


def test_unzip_accepts_it(target):
    if not shutil.which("unzip"):
        pytest.skip("unzip is not installed")
    hr.torch.save([random_state(1), torch.empty(0)], target)
    subprocess.run(["unzip", "-tq", target], check=True, capture_output=True, timeout=60)


def test_more_than_65535_records(target):
    count = 66_000
    _save.write_archive(pickle.dumps(5, 2), [b"%d" % key for key in range(count)], target, {})
    stored = records(target)
    assert all(stored[f"archive/data/{key}"] == b"%d" % key for key in range(count))
    assert torch._C.PyTorchFileReader(str(target)).get_record("data/65999") == b"65999"


def test_a_state_larger_than_the_ring_of_blocks(target, device):
    state = [torch.arange(count, dtype=torch.int32, device=device) for count in (70 * MiB, 5)]
    calls = []
    hr.torch.save(state, target, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (target.stat().st_size,) * 2
    with zipfile.ZipFile(target) as archive:
        assert archive.testzip() is None
    assert_same(torch.load(target, mmap=True, weights_only=True), state)
    target.unlink()


def test_the_crc_is_true_of_a_tensor_that_changes(target):
    tensor, stop = torch.zeros(MiB), threading.Event()

    def change():
        while not stop.is_set():
            tensor.add_(1)

    thread = threading.Thread(target=change)
    thread.start()
    try:
        hr.torch.save(tensor, target)
    finally:
        stop.set()
        thread.join()
    assert len(records(target)["archive/data/0"]) == tensor.nbytes


def test_it_waits_for_the_current_stream(target, real_gpu):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    tensor = torch.zeros(MiB, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        hr.torch.save(tensor.fill_(7), target)
    assert records(target)["archive/data/0"] == b"\7" * MiB


def test_it_waits_for_what_after_names(target, gpu):
    memory, stream = hr.empty(4096, device="cuda:0"), gpu.stream()
    slow_fill(memory.address, 4096, 7, stream)
    _save.write_archive(b"", [memory], target, {}, after=stream)
    assert records(target)["archive/data/0"] == b"\7" * 4096


@pytest.mark.parametrize("kind", WRITABLE)
def test_every_store(request, kind):
    store = make_store(kind, request)
    state = [random_state(2), torch.arange(2 * MiB)]
    hr.torch.save(state, f"{store.root}/state.pt", **store.options)
    stored = store.get("state.pt")
    assert records(io.BytesIO(stored)) == records(by_torch(state))

    def interrupt(moved, total):
        if moved == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hr.torch.save(state[1], f"{store.root}/state.pt", progress=interrupt, **store.options)
    assert (store.get("state.pt"), store.names()) == (stored, ["state.pt"])


def test_an_open_file_is_cut_to_size_and_left_open(file, path):
    hr.torch.save({"step": 1}, file)
    assert not file.closed
    assert torch.load(path, weights_only=True) == {"step": 1}


def test_what_torch_refuses_changes_nothing(target):
    target.write_bytes(b"old")
    tensor = torch.ones(4)
    with pytest.raises(RuntimeError, match=r"same data as torch\.float32 and as torch\.int32"):
        hr.torch.save([tensor, tensor.view(torch.int32)], target)
    with pytest.raises(TypeError, match="pickle"):
        hr.torch.save([tensor, threading.Lock()], target)
    with pytest.raises(TypeError, match="pickle_protocol"):
        hr.torch.save(tensor, target, pickle_protocol=4)
    assert [each.read_bytes() for each in target.parent.iterdir()] == [b"old"]


def test_hooks_are_warned_of_as_torch_does(target):
    tensors = [torch.ones(1, requires_grad=True) for _ in range(2)]
    tensors[1].register_hook(print)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hr.torch.save(tensors, target)
    assert any("hook" in str(each.message) for each in caught)


def test_no_storage_outlives_the_save(target):
    state = [torch.ones(3), torch.ones(3)]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in state]
    gc.disable()
    try:
        hr.torch.save(state, target)
        del state
        assert [storage() for storage in storages] == [None, None]
    finally:
        gc.enable()


def test_a_torch_whose_internals_have_moved(target, monkeypatch, request):
    monkeypatch.setattr(_pickling, "_described", None)
    _pickling._knows_this_torch.cache_clear()
    request.addfinalizer(_pickling._knows_this_torch.cache_clear)
    with config.patch({"save.compute_crc32": False}), hr.record() as report:
        hr.torch.save([random_state(3), torch.empty(0)], target)
    assert any("internals" in reason for reason in report.reasons)
    assert records(target) == records(by_torch([random_state(3), torch.empty(0)]))


def test_each_item_is_an_archive_of_its_own_elements(target, device):
    block = torch.arange(6 * 8 * 16, device=device).remainder(2).to(torch.uint8).view(6, 8, 16)
    waves = torch.complex(block.float(), block.float())
    tensors = [block.view(dtype)[1:, ::2].transpose(0, 1) for dtype in [*DTYPES, torch.complex32]]
    tensors += [block[0, 0, 1], block[:0], block[0, 0].expand(3, 16), waves.conj()[2]]
    tensors += [torch.nn.Parameter(block.float()), block.to_sparse()]
    ranges = _save.write_items([b"raw", *tensors, memoryview(b""), bytearray(b"end")], target, {})
    stored = target.read_bytes()
    first, *archives, empty, last = (stored[offset : offset + size] for offset, size in ranges)
    assert (first, empty, last) == (b"raw", b"", b"end")
    for tensor, archive in zip(tensors, archives, strict=True):
        expected = tensor.detach().cpu()
        if not tensor.is_sparse:
            expected = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(expected)
        assert records(io.BytesIO(archive))
        assert_same(torch.load(io.BytesIO(archive), "cpu", weights_only=True), expected)
