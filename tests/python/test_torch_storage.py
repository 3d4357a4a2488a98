"""torch's version counters, and storages that change while they are in use."""

import ctypes
import gc
import mmap
import threading
import weakref

import numpy as np
import pytest

import headrace as hr
from samples import SAMPLE, KiB, MiB

WRITES = {
    "read": lambda file, out: file.read(out),
    "read_async": lambda file, out: file.read_async(out).result(),
    "batch": lambda file, out: hr.Batch().read(file, out).submit().result(),
    "copy": lambda file, out: hr.copy(out, SAMPLE[:16]),
    "readinto": lambda file, out: hr.BufferReader(SAMPLE).readinto(out),
    "a slice of a view": lambda file, out: file.read(hr.view(out).slice(0, 4)),
    "writer": lambda file, out: hr.BufferWriter(out).write(b"1234"),
    "npy": lambda file, out: hr.npy.load(file.location + ".npy", out=out),
    "safetensors": lambda file, out: hr.safetensors.load_into(
        file.location + ".safetensors", {"t": out}
    ),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_notices_a_write(placed, file, write):
    torch, device = placed
    weight = torch.nn.Parameter(torch.ones(4, device=device))
    loss = (weight * weight).sum()
    hr.npy.save(file.location + ".npy", weight)
    hr.safetensors.save({"t": weight}, file.location + ".safetensors")
    file.write(weight, 100)
    loss.backward(retain_graph=True)

    WRITES[write](file, weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("size", [16, MiB])
def test_a_blocking_call_raises_the_version_once(placed, file, size):
    torch, device = placed
    tensor = torch.empty(size + 8, dtype=torch.uint8, device=device)
    subclass = type("Subclass", (torch.Tensor,), {})
    for count, out in enumerate((tensor[8:], tensor.view(torch.int64)[1:].as_subclass(subclass))):
        assert file.read(out) == file.write(out) == size
        assert tensor._version == count + 1


def test_a_batch_raises_the_version_at_each_submission(placed, file):
    torch, device = placed
    tensor = torch.ones(8, device=device)
    batch = hr.Batch().read(file, tensor[4:])
    for version in range(3):
        assert tensor._version == version
        batch.submit().result()


def test_an_inference_tensor_has_no_version(placed, file):
    torch, device = placed
    with torch.inference_mode():
        tensor = torch.empty(8, dtype=torch.uint8, device=device)
    assert file.read(tensor) == file.read_async(tensor).result() == 8
    assert bytes(tensor.tolist()) == SAMPLE[:8]


@pytest.fixture
def held(gpu, placed):
    """Gives a tensor of ones, a stream to wait for, and the gate that holds that up."""
    torch, device = placed
    # First launches and new blocks would wait for the gate.
    spare = [torch.full((4 * MiB,), 1, dtype=torch.uint8, device=device) for _ in range(4)]
    tensor = spare[0][:MiB].clone()
    small = [tensor.clone() for _ in range(8)]
    small.append(tensor[:16].clone())
    del spare, small
    stream = gpu.stream()
    return tensor, stream, gpu.gate(stream)


def allocate_sevens(tensor):
    return [tensor.new_full((MiB,), 7) for _ in range(3)]


CHANGES = {
    "freed": lambda tensor: tensor.untyped_storage().resize_(0),
    "freed and renewed": lambda tensor: tensor.untyped_storage().resize_(0).resize_(MiB),
    "shrunk": lambda tensor: tensor.untyped_storage().resize_(KiB),
    "grown": lambda tensor: tensor.untyped_storage().resize_(2 * MiB),
    "grown inside torch": lambda tensor: tensor.resize_(2 * MiB).resize_(MiB),
    "shared": lambda tensor: tensor.share_memory_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_write_keeps_its_memory(held, tmp_path, change):
    tensor, stream, gate = held
    with hr.open(tmp_path / "out", "w") as file:
        future = file.write_async(tensor, after=stream)
        CHANGES[change](tensor)
        others = allocate_sevens(tensor)
        gate.open()
        assert future.result() == MiB
    assert (tmp_path / "out").read_bytes().count(1) == MiB
    del others

    storage = tensor.untyped_storage()
    sizes = {"freed": 0, "shrunk": KiB, "grown": 2 * MiB, "grown inside torch": 2 * MiB}
    assert storage.nbytes() == sizes.get(change, MiB)
    if not change.startswith("freed"):
        assert storage[KiB - 1] == 1
    if change != "shared":
        storage.resize_(MiB)
    assert tensor.fill_(3).sum().item() == 3 * MiB


@pytest.mark.parametrize("change", CHANGES)
def test_a_read_touches_no_other_tensor(held, file, change):
    tensor, stream, gate = held
    future = file.read_async(tensor, after=stream)
    CHANGES[change](tensor)
    others = allocate_sevens(tensor)
    gate.open()
    if change == "freed" or (change == "shared" and tensor.is_cuda):
        assert future.result() == MiB
    else:
        with pytest.raises(ValueError, match="resized, freed or moved"):
            future.result()
    assert all(other.eq(7).all() for other in others)


@pytest.mark.parametrize("call", ["batch", "in the stream"])
def test_a_resize_inside_torch_fails_a_read(held, file, call):
    tensor, stream, gate = held
    if call == "batch":
        future = hr.Batch().read(file, tensor).submit(after=stream)
    else:
        future = file.read_async(tensor, 0, stream)
    tensor.resize_(2 * MiB)
    others = allocate_sevens(tensor)
    gate.open()
    with pytest.raises(ValueError, match="resized, freed or moved"):
        future.result()
    assert all(other.eq(7).all() for other in others)


class ChangingOnceTaken:
    """A stream that has another thread change a tensor, after a call has found its memory."""

    def __init__(self, held, change):
        self.tensor, self.stream, self.gate = held
        self.change = change

    def __cuda_stream__(self):
        old = self.tensor.data_ptr()
        thread = threading.Thread(target=CHANGES[self.change], args=[self.tensor])
        thread.start()
        thread.join()
        self.others = allocate_sevens(self.tensor)
        self.gate.open()
        assert old not in [other.data_ptr() for other in self.others]
        return 0, self.stream


@pytest.mark.parametrize("kind", ["plain", "subclass"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_short_blocking_write_keeps_its_memory(held, file, path, change, kind):
    part = held[0][:16]
    if kind == "subclass":
        part = part.as_subclass(type("Subclass", (type(part),), {}))
    assert file.write(part, after=ChangingOnceTaken(held, change)) == 16
    assert path.read_bytes()[:16] == bytes([1]) * 16


@pytest.mark.parametrize("change", ["freed", "grown", "grown inside torch"])
def test_a_short_blocking_read_touches_no_other_tensor(held, file, change):
    changing = ChangingOnceTaken(held, change)
    if change == "freed":
        assert file.read(held[0][:KiB], after=changing) == KiB
    else:
        with pytest.raises(ValueError, match="resized, freed or moved"):
            file.read(held[0][:KiB], after=changing)
    assert all(other.eq(7).all() for other in changing.others)


def test_a_short_blocking_call_keeps_a_storage_that_the_tensor_gives_up(held, file, path):
    tensor, stream, gate = held
    part = tensor[:16].clone()

    class ReplacingOnceTaken:
        def __cuda_stream__(self):
            part.data = tensor.new_full((32,), 7)
            self.others = [tensor.new_full((16,), 7) for _ in range(8)]
            gate.open()
            return 0, stream

    assert file.write(part, after=ReplacingOnceTaken()) == 16
    assert path.read_bytes()[:16] == bytes([1]) * 16


@pytest.mark.parametrize("change", CHANGES)
def test_a_view_keeps_its_memory(placed, change):
    torch, device = placed
    tensor = torch.ones(MiB, dtype=torch.uint8, device=device)
    views = [hr.view(tensor[:8]), hr.view(tensor)]
    CHANGES[change](tensor)
    del views[0]
    others = allocate_sevens(tensor)
    assert views[0].address not in [other.data_ptr() for other in others]
    assert views[0].to_bytes().count(1) == MiB


def test_another_librarys_memory_is_let_go_after_its_last_use(cpu_torch):
    array = np.ones(KiB, "uint8")
    tensor, alive = cpu_torch.from_numpy(array), weakref.ref(array)
    view = hr.view(tensor)
    del array
    tensor.share_memory_()
    assert alive() is not None
    del view
    assert alive() is None


def fields(tensor):
    """The storage's address, deleter, context, device, size and flags."""
    return bytes((ctypes.c_char * 44).from_address(tensor.untyped_storage()._cdata + 16))


def test_a_storage_is_left_as_it_was(placed, file):
    torch, device = placed
    tensor = torch.ones(KiB, device=device)
    before, view = fields(tensor), hr.view(tensor)
    assert fields(tensor) != before
    del view
    file.read(tensor)
    assert fields(tensor) == before
    assert not vars(tensor.untyped_storage())


def is_mapped(address):
    page = ctypes.c_void_p(address // mmap.PAGESIZE * mmap.PAGESIZE)
    return ctypes.CDLL(None).mincore(page, ctypes.c_size_t(1), ctypes.create_string_buffer(1)) == 0


def tensor_that_free_unmaps(torch):
    """malloc maps so large a block once its heap has no room, and notes that before the block."""
    in_the_heap = []
    for _ in range(64):
        tensor = torch.empty(64 * MiB, dtype=torch.uint8)
        if ctypes.c_size_t.from_address(tensor.data_ptr() - 8).value & 2:
            return tensor
        in_the_heap.append(tensor)
    pytest.skip("this malloc does not map large blocks")


@pytest.mark.parametrize("labelled", ["cpu", "cuda"])
@pytest.mark.parametrize("change", ["none", "resized", "swapped", "wrapped"])
def test_a_block_is_freed_once_by_its_last_user(cpu_torch, labelled, change):
    """The label makes it one of a GPU's pool to Headrace."""
    tensor = tensor_that_free_unmaps(cpu_torch)
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    heir = cpu_torch.UntypedStorage(0)
    if change == "swapped" and not hasattr(heir, "_swap_data_ptr_"):
        pytest.skip("this torch cannot swap the blocks of two storages")
    label = ctypes.c_int8.from_address(storage._cdata + 40)
    label.value = labelled == "cuda"
    view = hr.view(tensor)
    label.value = 0
    if change == "resized":
        tensor.resize_(65 * MiB)
    elif change == "swapped":
        heir._swap_data_ptr_(storage)
    elif change == "wrapped":
        hr._core.torch_block_prepare_hand_over(storage, for_good=True)
        tensor.resize_(65 * MiB)
    assert is_mapped(address)
    del view
    assert is_mapped(address) == (change in ("none", "swapped"))
    del tensor, storage, heir
    assert not is_mapped(address)


def test_shared_memory_stays_shared_and_refuses_a_resize(cpu_torch):
    tensor = cpu_torch.ones(KiB).share_memory_()
    before, view = fields(tensor), hr.view(tensor)
    assert tensor.is_shared()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    assert view.to_bytes() == np.ones(KiB, "float32").tobytes()
    del view
    assert fields(tensor) == before


@pytest.mark.parametrize("size", [16, MiB])
def test_filling_a_lazy_clone_leaves_its_original(cpu_torch, file, size):
    original = cpu_torch.zeros(size, dtype=cpu_torch.uint8)
    clone = original._lazy_clone()
    assert file.read(clone) == size
    assert clone.numpy().tobytes() == SAMPLE[:size]
    assert not original.any()


def test_a_block_that_goes_to_another_storage_is_not_freed(placed):
    torch, device = placed
    tensor = torch.ones(MiB, dtype=torch.uint8, device=device)
    heir, view = torch.UntypedStorage(0, device=device), hr.view(tensor)
    if not hasattr(heir, "_swap_data_ptr_"):
        pytest.skip("this torch cannot swap the blocks of two storages")
    heir._swap_data_ptr_(tensor.untyped_storage())
    del view
    assert heir.data_ptr() not in [other.data_ptr() for other in allocate_sevens(tensor)]
    assert hr.view(tensor.new_empty(0).set_(heir)).to_bytes().count(1) == MiB


def test_pinned_memory_is_kept(torch):
    tensor = torch.empty(MiB, dtype=torch.uint8, pin_memory=True).fill_(1)
    view = hr.view(tensor)
    tensor.resize_(2 * MiB)
    others = [torch.full((MiB,), 7, dtype=torch.uint8, pin_memory=True) for _ in range(3)]
    assert view.address not in [other.data_ptr() for other in others]
    assert view.to_bytes().count(1) == MiB


def test_record_stream_works_on_a_kept_block(torch):
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    tensor = torch.empty(MiB, dtype=torch.uint8, device="cuda")
    view = hr.view(tensor)
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
    tensor.record_stream(side)
    address = tensor.data_ptr()
    del view, tensor
    # The pool's totals also change when an earlier test's tensors are collected.
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    assert address in [block["address"] for block in blocks if block["state"] != "inactive"]
    side.synchronize()


def test_a_kept_block_can_be_offered_to_another_process(torch):
    gc.collect()
    before = torch.cuda.memory_allocated()
    tensor = torch.ones(MiB, dtype=torch.uint8, device="cuda")
    view = hr.view(tensor)
    counter, offset = tensor.untyped_storage()._share_cuda_()[4:6]
    del view
    assert torch.cuda.memory_allocated() == before + MiB
    torch.UntypedStorage._release_ipc_counter_cuda(counter, offset)
    del tensor
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == before


def test_a_resize_that_fails_leaves_the_memory_in_place(placed, file):
    torch, device = placed
    tensor = torch.zeros(16, dtype=torch.uint8, device=device)
    storage, batch = tensor.untyped_storage(), hr.Batch().read(file, tensor)
    with pytest.raises(RuntimeError):
        storage.resize_(1 << 60)
    assert batch.submit().result() == 16
    assert bytes(tensor.tolist()) == SAMPLE[:16]


@pytest.mark.parametrize("inside_torch", [False, True])
def test_kept_memory_returns_to_the_pool(torch, inside_torch):
    gc.collect()
    before = torch.cuda.memory_allocated()
    tensor = torch.empty(MiB, dtype=torch.uint8, device="cuda")
    view = hr.view(tensor)
    if inside_torch:
        tensor.resize_(2 * MiB)
    tensor.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == before + MiB
    del view
    assert torch.cuda.memory_allocated() == before


def test_a_load_fails_if_its_destination_is_resized(gpu, placed, tmp_path):
    torch, device = placed
    tensor = torch.ones(KiB, device=device)
    hr.safetensors.save({"t": tensor}, tmp_path / "a.safetensors")

    class Resizing:
        def __cuda_stream__(self):
            tensor.resize_(MiB)
            return 0, 0

    with pytest.raises(ValueError, match="resized, freed or moved"):
        hr.safetensors.load_into(tmp_path / "a.safetensors", {"t": tensor}, after=Resizing())
