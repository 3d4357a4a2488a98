"""The spellings and habits of safetensors and transformers that the native calls take."""

import numpy as np
import pytest

import headrace as hr


@pytest.mark.parametrize("framework", ["pt", "pytorch", "np"])
def test_other_names_of_frameworks(cpu_torch, tmp_path, framework):
    hr.safetensors.save({"t": np.ones(2)}, tmp_path)
    kind = np.ndarray if framework == "np" else cpu_torch.Tensor
    assert isinstance(hr.safetensors.load(tmp_path, framework=framework)["t"], kind)


@pytest.mark.parametrize(("size", "files"), [("2KB", 4), ("2kb", 4), ("2KiB", 2), ("0.5 GB", 1)])
def test_shard_bytes_with_a_unit(tmp_path, size, files):
    tensors = {name: np.zeros(1024, "uint8") for name in "abcd"}
    hr.safetensors.save(tensors, tmp_path, shard_bytes=size)
    assert len(hr.safetensors.info(tmp_path).files) == files


def test_shard_bytes_with_an_unknown_unit(tmp_path):
    with pytest.raises(ValueError, match="'5 gigs' is not a size"):
        hr.safetensors.save({"t": np.ones(2)}, tmp_path, shard_bytes="5 gigs")


@pytest.mark.parametrize("shard_bytes", [None, 1])
def test_only_the_very_same_view_is_stored_once(tmp_path, shard_bytes):
    weight, empty = np.arange(4.0).reshape(2, 2), np.zeros(0)
    others = {"turned": weight.T, "row": weight[0], "bits": weight.view("int64"), "copy": +weight}
    tensors = {"z": weight, "tied": weight[:], "e": empty, "f": empty, **others}
    hr.safetensors.save(tensors, tmp_path, shard_bytes=shard_bytes, tied_once=True)
    assert hr.safetensors.info(tmp_path).tensors.keys() == tensors.keys() - {"tied"}


def test_transformers_ties_again_what_was_stored_once(cpu_torch, tmp_path):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, n_positions=4)
    model = transformers.GPT2LMHeadModel(config)
    config.save_pretrained(tmp_path)
    hr.safetensors.save(model.state_dict(), tmp_path, shard_bytes="1MB", tied_once=True)
    assert "lm_head.weight" not in hr.safetensors.info(tmp_path).tensors
    loaded, problems = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(problems.values())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert loaded.lm_head.weight.equal(model.lm_head.weight)
