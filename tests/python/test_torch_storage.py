"""torch's version counters, and storages that change while they are in use."""

import gc
import threading

import pytest

import headrace as hr
from samples import SAMPLE, KiB, MiB, eventually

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
    sizes = {"freed": 0, "shrunk": KiB, "grown": 2 * MiB}
    assert storage.nbytes() == sizes.get(change, MiB)
    if not change.startswith("freed"):
        assert storage[KiB - 1] == 1
    assert eventually(lambda: "resize_" not in vars(storage))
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
    if change.startswith("freed") or (change == "shared" and tensor.is_cuda):
        assert future.result() == MiB
    else:
        with pytest.raises(ValueError, match="resized, freed or moved"):
            future.result()
    assert all(other.eq(7).all() for other in others)


@pytest.mark.parametrize("call", ["read_async", "write_async", "batch", "view", "in the stream"])
def test_a_resize_inside_torch_fails_the_future(held, file, path, call):
    tensor, stream, gate = held
    future = {
        "read_async": lambda: file.read_async(tensor, after=stream),
        "write_async": lambda: file.write_async(tensor, after=stream),
        "batch": lambda: hr.Batch().read(file, tensor).submit(after=stream),
        "view": lambda: file.write_async(hr.view(tensor), after=stream),
        "in the stream": lambda: file.read_async(tensor, 0, stream),
    }[call]()
    tensor.resize_(2 * MiB)
    others = allocate_sevens(tensor)
    gate.open()
    with pytest.raises(ValueError, match="resized, freed or moved"):
        future.result()
    assert all(other.eq(7).all() for other in others)
    assert path.read_bytes() == SAMPLE


def test_a_short_blocking_call_notices_a_resize_by_another_thread(held, file):
    tensor, stream, gate = held

    class ResizingOnceTaken:
        def __cuda_stream__(self):
            thread = threading.Thread(target=tensor.untyped_storage().resize_, args=[2 * MiB])
            thread.start()
            thread.join()
            gate.open()
            return 0, stream

    with pytest.raises(ValueError, match="resized, freed or moved"):
        file.write(tensor[:16], after=ResizingOnceTaken())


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


def test_a_view_keeps_its_memory_or_says_that_it_is_gone(placed):
    torch, device = placed
    kept, lost = (torch.ones(MiB, dtype=torch.uint8, device=device) for _ in range(2))
    views = hr.view(kept), hr.view(lost)
    kept.untyped_storage().resize_(0)
    lost.resize_(2 * MiB)
    others = allocate_sevens(lost)
    assert views[0].to_bytes().count(1) == MiB
    for use in (hr.Buffer.to_bytes, torch.from_dlpack, lambda view: hr.copy(others[0], view)):
        with pytest.raises(ValueError, match="resized, freed or moved"):
            use(views[1])


def test_a_resize_that_fails_or_does_nothing_leaves_the_memory_in_place(placed, file):
    torch, device = placed
    tensor = torch.zeros(16, dtype=torch.uint8, device=device)
    storage, batch = tensor.untyped_storage(), hr.Batch().read(file, tensor)
    assert storage.resize_(16) is storage
    with pytest.raises(RuntimeError):
        storage.resize_(1 << 60)
    assert batch.submit().result() == 16
    assert bytes(tensor.tolist()) == SAMPLE[:16]


def test_kept_memory_returns_to_the_pool(torch, file):
    gc.collect()
    before = torch.cuda.memory_allocated()
    tensor = torch.empty(MiB, dtype=torch.uint8, device="cuda")
    view = hr.view(tensor)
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
