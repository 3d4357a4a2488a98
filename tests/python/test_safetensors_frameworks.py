"""Checkpoints with NumPy, torch, CuPy, JAX and transformers themselves, and under torchrun."""

import gc
import os
import re
import runpy
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace import _frameworks
from producers import Exchanged
from raw_cuda import slow_fill, synchronize
from safetensors_files import DTYPES, model, random_tensor, same, write
from samples import MiB
from side_streams import FRAMEWORKS

EXAMPLE = Path(__file__).parents[2] / "examples" / "tensor_parallel.py"
WHOLE_BYTES = [code for code, (_, bits) in DTYPES.items() if bits >= 8]


@pytest.fixture
def target(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(params=["cpu", "cuda:0"])
def torch_device(request):
    """torch, and a device that it can use."""
    return request.getfixturevalue(
        "cpu_torch" if request.param == "cpu" else "torch"
    ), request.param


def round_trip(target, codes, device, framework):
    """Loads a tensor of each type, and requires saving them to give back the same."""
    write(target, {code: random_tensor(code, (3, 4)) for code in codes})
    stored = hr.safetensors.load(target)
    tensors = hr.safetensors.load(target, device, framework)
    hr.safetensors.save(tensors, target)
    assert hr.safetensors.load(target) == stored
    return tensors


@pytest.mark.parametrize("device", ["cpu", "pinned", "managed"])
def test_numpy(request, target, device):
    pytest.importorskip("ml_dtypes")
    if device != "cpu":
        request.getfixturevalue("gpu")
    for code, array in round_trip(target, WHOLE_BYTES, device, "numpy").items():
        assert (array.dtype.name, array.shape) == (DTYPES[code][0], (3, 4))
        assert (array.flags.aligned, array.flags.writeable) == (True, True)
        assert hr.view(array).device == device


@pytest.mark.parametrize(("framework", "code"), [("numpy", "F4"), ("torch", "F6_E2M3")])
def test_a_type_that_the_framework_lacks(target, framework, code):
    pytest.importorskip(framework)
    write(target, {"t": random_tensor(code, (4,))})
    with pytest.raises(ValueError, match=rf"{DTYPES[code][0]}.*framework=None"):
        hr.safetensors.load(target, framework=framework)


def test_nothing_holds_a_tensor_after_it_is_handed_out(target):
    write(target, model())
    watched = [weakref.ref(it) for it in hr.safetensors.load(target, framework="numpy").values()]
    assert not any(each() is not None for each in watched)
    tensors = hr.safetensors.iterate(target, framework="numpy")
    first = weakref.ref(next(tensors)[1])
    assert first() is None


def test_torch_types_are_those_of_the_reference(torch_device, target):
    torch, device = torch_device
    reference = pytest.importorskip("safetensors.torch")
    tensors = round_trip(target, [*WHOLE_BYTES, "F4"], torch.device(device), "torch")
    for name, expected in reference.load_file(target).items():
        tensor = tensors[name]
        assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
        assert str(tensor.device) == device
        assert tensor.view(torch.uint8).cpu().equal(expected.view(torch.uint8))


def test_torch_views_of_a_fused_weight(torch_device, target):
    torch, device = torch_device
    code, shape, content = random_tensor("F4", (3, 8))
    write(target, {"t": (code, shape, content)})
    fused = torch.zeros((3, 5), dtype=torch.uint8, device=device)
    packed = fused.view(torch.float4_e2m1fn_x2)
    parts = [("t", packed[:, :3], np.s_[:, 2:]), ("t", packed[:, 4:], np.s_[:, :2])]
    hr.safetensors.load_into(target, parts)
    assert fused.tolist() == [[*content[n + 1 : n + 4], 0, content[n]] for n in (0, 4, 8)]


@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_state_dict_with_parameters_and_tied_weights(torch_device, target, keep_vars):
    torch, device = torch_device

    def build():
        nn = torch.nn
        layers = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Linear(4, 9)).to(device)
        layers[2].weight = layers[0].weight
        return layers

    saved, fresh = build(), build()
    pytest.importorskip("safetensors.torch").save_model(saved, target)
    assert len(hr.safetensors.info(target).tensors) == len(saved.state_dict()) - 1
    hr.safetensors.load_into(target, fresh.state_dict(keep_vars=keep_vars))
    tokens = torch.arange(9, device=device)
    assert fresh(tokens).equal(saved(tokens))


def test_a_model_that_cannot_be_filled_in_place_stays_as_it_was(cpu_torch, target):
    torch = cpu_torch

    class Counter(torch.nn.Module):
        steps = 0

        def get_extra_state(self):
            return torch.tensor(self.steps)

        def set_extra_state(self, state):
            self.steps = int(state)

    def build():
        return torch.nn.Sequential(torch.nn.Linear(2, 2), Counter())

    saved, fresh = build(), build()
    saved[1].steps = 7
    hr.safetensors.save(saved.state_dict(), target)
    before = fresh[0].weight.clone()
    with pytest.raises(ValueError, match="extra state"):
        hr.safetensors.load_into(target, fresh.state_dict())
    assert fresh[0].weight.equal(before)

    fresh.load_state_dict(hr.safetensors.load(target, framework="torch"))
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_torch_accounts_for_each_tensor_and_wastes_little(torch, target):
    size = 11 * MiB - 512
    hr.safetensors.save(dict.fromkeys(map(str, range(10)), bytes(size)), target)
    gc.collect()
    torch.cuda.empty_cache()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    tensors = hr.safetensors.load(target, "cuda", "torch")
    assert 0 <= torch.cuda.memory_allocated() - allocated - 10 * size < 2 * MiB
    assert torch.cuda.memory_reserved() - reserved - 10 * size < 4 * MiB
    kept = tensors["3"]
    del tensors
    assert torch.cuda.memory_allocated() - allocated == kept.untyped_storage().nbytes() == size


@pytest.mark.parametrize("function", ["load", "iterate"])
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_pooled_memory_is_filled_after_its_last_user(request, target, name, function):
    request.getfixturevalue(name)
    framework = FRAMEWORKS[name]()
    write(target, {"t": np.full(16 * MiB, 1, "uint8")})
    hr.safetensors.load(target, "cuda:0", name)
    framework.empty_cache()
    with framework.current():
        freed = framework.zeros(16 * MiB)
        address = framework.address(freed)
        slow_fill(address, 16 * MiB, 7, framework.handle, milliseconds=200)
        del freed
        tensor = dict(getattr(hr.safetensors, function)(target, "cuda:0", name))["t"]
    assert framework.address(tensor) == address
    assert framework.to_bytes(tensor).count(1) == 16 * MiB


@pytest.mark.parametrize("kind", ["device", "managed"])
def test_a_pool_of_either_kind_of_memory_is_waited_for(gpu, target, monkeypatch, kind):
    """CuPy and RMM can be told to pool managed memory."""
    address, stream = gpu.allocate(MiB, kind), gpu.stream()

    class Pool:
        stream_ordered = True

        def allocate(self, blanks, together):
            slow_fill(address, MiB, 7, stream, milliseconds=200)
            return [Exchanged(address, MiB, stream=stream)]

        def address(self, array):
            return array.address

    monkeypatch.setattr(_frameworks, "maker", lambda *_: Pool())
    hr.safetensors.load(write(target, {"t": np.ones(MiB, "uint8")}), "cuda:0", "cupy")
    synchronize()
    assert gpu.download(address, MiB).count(1) == MiB


def test_cupy(cupy, target):
    codes = ["BOOL", "U8", "I64", "F16", "F32", "C64"]
    assert round_trip(target, codes, cupy.cuda.Device(0), "cupy")["F16"].dtype == cupy.float16
    tensors = hr.safetensors.load(write(target, model()), "cuda", "cupy")
    assert same({name: array.get() for name, array in tensors.items()}, model())
    wide = cupy.zeros((12, 15), "float32")
    hr.safetensors.load_into(target, {"weight": wide[:, 5:]}, strict=False)
    assert np.array_equal(wide.get(), np.pad(model()["weight"], ((0, 0), (5, 0))))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_jax(request, target, device):
    jax = pytest.importorskip("jax")
    if device != "cpu":
        request.getfixturevalue("real_gpu")
    platform = "cpu" if device == "cpu" else "gpu"
    arrays = round_trip(target, ["BOOL", "I32", "BF16", "F32"], device, "jax")
    assert all(array.device.platform == platform for array in arrays.values())

    twins = {f"{n}": np.full(shape, n, "float32") for n, shape in enumerate([(), (), 5, 5, 0], 1)}
    arrays = hr.safetensors.load(write(target, twins), jax.devices(platform)[0], "jax")
    assert same({name: np.asarray(array) for name, array in arrays.items()}, twins)
    assert not any(jax.numpy.zeros(shape).any() for shape in ((), 5))
    with pytest.raises(ValueError, match="read-only"):
        hr.safetensors.load_into(target, arrays)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        hr.safetensors.load(write(target, model()), device, "jax")


def test_a_transformers_model_gives_the_same_logits(torch_device, tmp_path):
    torch, device = torch_device
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.LlamaConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    saved, fresh = (transformers.LlamaForCausalLM(config).to(device).eval() for _ in range(2))
    tokens = torch.arange(16, device=device)[None]
    expected = saved(tokens).logits
    assert not fresh(tokens).logits.equal(expected)

    for _ in range(2):  # The second save gives its shards fresh names.
        hr.safetensors.save(saved.state_dict(), tmp_path, {"format": "pt"}, shard_bytes=100_000)
    hr.safetensors.load_into(tmp_path, fresh.state_dict())
    assert fresh(tokens).logits.equal(expected)

    config.save_pretrained(tmp_path)
    theirs = transformers.LlamaForCausalLM.from_pretrained(tmp_path, local_files_only=True)
    assert theirs.to(device)(tokens).logits.equal(expected)


@pytest.mark.usefixtures("cpu_torch")
def test_two_ranks_each_load_their_share(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if "fake_cuda" in environment.get("LD_LIBRARY_PATH", ""):
        del environment["LD_LIBRARY_PATH"]  # torch cannot run on the stand-in driver.
    runpy.run_path(EXAMPLE)["make"](tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        place = ["--master-addr=127.0.0.1", f"--master-port={unused.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]
    command = [*torchrun, EXAMPLE, "run", tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    ranks = re.findall(r"rank (\d): read (\d+) of (\d+) bytes .* correct", done.stdout)
    assert sorted(rank for rank, _, _ in ranks) == ["0", "1"]
    assert all(0.5 < int(read) / int(total) < 0.55 for _, read, total in ranks)
