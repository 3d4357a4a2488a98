"""Arrays whose memory is not their value, given to the formats."""

import numpy as np
import pytest

import headrace as hr

MASKED = np.ma.masked_equal(np.arange(4, dtype="float32"), 1)
CALLS = {
    "safetensors.save": lambda path, array: hr.safetensors.save({"t": array}, path),
    "safetensors.load_into": lambda path, array: hr.safetensors.load_into(path, {"t": array}),
    "npy.save": hr.npy.save,
    "npy.tofile": hr.npy.tofile,
    "npy.load": lambda path, array: hr.npy.load(path, out=array),
}


def require_refusal(call, path, array, words):
    if call == "npy.load":
        hr.npy.save(path, np.ones(4, "float32"))
    else:
        hr.safetensors.save({"t": np.ones(4, "float32")}, path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"'t'.*{words}" if "safetensors" in call else words):
        CALLS[call](path, array)
    assert path.read_bytes() == before


@pytest.mark.parametrize("call", CALLS)
def test_a_mask_is_never_dropped(path, call):
    for array in (MASKED, np.ma.masked):
        require_refusal(call, path, array, "mask")


@pytest.mark.parametrize("call", ["npy.save", "npy.tofile"])
def test_nor_is_one_that_a_conversion_would_drop(path, call):
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return MASKED

    for array in ([(MASKED, MASKED)], Variable()):
        require_refusal(call, path, array, "mask")


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls some of these kinds unstable.
@pytest.mark.parametrize("call", CALLS)
def test_torch_tensors_that_are_more_than_their_memory(cpu_torch, path, call):
    torch = cpu_torch
    ones = torch.ones(4)
    freed = torch.ones(10_000)[-4:]  # Its offset hides that its address is null.
    freed.untyped_storage().resize_(0)
    shrunk = torch.ones(10_000)[-8::2]  # With its gaps, saving it begins with a copy by torch.
    shrunk.untyped_storage().resize_(4 * 9_998)
    for tensor, words in [
        (ones.to_sparse(), "to_dense"),
        (torch.quantize_per_tensor(ones, 0.5, 3, torch.quint8), "dequantize"),
        (torch.nested.nested_tensor([ones, ones[:2]]), "nested"),
        (torch.masked.masked_tensor(ones, ones > 0), "MaskedTensor"),
        (torch.nn.LazyLinear(4).bias, "lazy"),
        (ones.to("meta"), "meta device"),
        (freed, "freed"),
        (shrunk, "shrunk"),
    ]:
        require_refusal(call, path, tensor, words)
