"""Checks the plug-in against the loader classes of the installed vLLM, on the CPU.

usage: python scripts/check_vllm.py

It is no part of CI, as vLLM is large and pins its own torch. It needs no GPU and downloads nothing.
Every case is compared with what vLLM's default loader gives.
"""

import functools
import http.server
import importlib
import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

os.environ.update(
    HF_HUB_OFFLINE="1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_TARGET_DEVICE="cpu",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)

import pytest
import torch
from safetensors.torch import save_file
from vllm import platforms, plugins
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.config.load import LoadConfig

LOADERS = "vllm.model_executor.model_loader"
EXPERTS = 4
EXPERT_BYTES = 1 << 20


class Model(torch.nn.Module):  # type: ignore[misc]
    """Keeps what it is given, as a model that postpones some of its weights does."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__()
        for name, value in attributes.items():
            setattr(self, name, value)

    def load_weights(self, weights: Iterator[tuple[str, Any]]) -> set[str]:
        self.given = dict(weights)
        return set(self.given)


def load(
    load_format: str,
    folder: Path,
    extra: dict[str, Any] | None = None,
    experts: set[int] | None = None,
    runner: str = "generate",
    tied: bool = False,
    **attributes: Any,
) -> dict[str, Any]:
    config = LoadConfig(
        load_format=load_format, model_loader_extra_config=extra or {}, use_tqdm_on_load=False
    )
    loader = importlib.import_module(LOADERS).get_model_loader(config)
    assert config.load_format == load_format, "the loader has changed vLLM's own config"
    loader.local_expert_ids = experts
    model_config = SimpleNamespace(
        model=str(folder),
        revision=None,
        quantization=None,
        is_moe=False,
        multimodal_config=None,
        runner_type=runner,
        hf_config=SimpleNamespace(tie_word_embeddings=tied),
    )
    model = Model(**attributes)
    loader.download_model(model_config)
    loader.load_weights(model, model_config)
    return model.given


def require_same(case: str, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    assert theirs, case
    assert ours.keys() == theirs.keys(), case
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), (case, name)
        assert torch.equal(ours[name], tensor), (case, name)
        assert ours[name].untyped_storage().nbytes() == tensor.nbytes, (case, name)
    print("ok:", case)


def require_refusal(case: str, words: str, folder: Path, extra: dict[str, Any], **how: Any) -> None:
    with pytest.raises(ValueError, match=words):
        load("headrace", folder, extra, **how)
    print("ok:", case, "is refused")


def make_folders(root: Path) -> None:
    experts = {
        f"layers.0.experts.{n}.weight": torch.randn(EXPERT_BYTES // 4) for n in range(EXPERTS)
    }
    dense = {"lm_head.weight": torch.randn(9, 8).bfloat16(), "mtp.weight": torch.arange(5)}
    for name in ("sharded", "single", "mistral", "bin", "config"):
        (root / name).mkdir()
    shards = {f"model-0000{n}-of-00002.safetensors": x for n, x in ((1, dense), (2, experts))}
    for name, tensors in shards.items():
        save_file(tensors, root / "sharded" / name)
    weight_map = {key: name for name, tensors in shards.items() for key in tensors}
    index = root / "sharded" / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}))
    save_file({"stray": torch.ones(1)}, root / "sharded" / "stray.safetensors")
    save_file(dense, root / "single" / "model.safetensors")
    save_file(dense, root / "mistral" / "model.safetensors")
    save_file({"tok.weight": torch.ones(3)}, root / "mistral" / "consolidated.safetensors")
    torch.save(dense, root / "bin" / "pytorch_model.bin")


def check_entry_point() -> None:
    """Has vLLM load the entry point, which a source tree declares only in pyproject.toml."""
    group = plugins.DEFAULT_PLUGINS_GROUP
    entry = metadata.EntryPoint("headrace", "headrace_vllm:register", group)
    installed = list(metadata.entry_points(group=group, name="headrace"))
    assert installed in ([], [entry]), installed
    before = set(sys.modules)
    with mock.patch.object(metadata, "entry_points", return_value=[entry]):
        plugins.load_general_plugins()
    added = {name for name in set(sys.modules) - before if name.startswith(("vllm", "headrace"))}
    assert added == {"headrace_vllm"}, added
    loader = importlib.import_module(LOADERS).get_model_loader(LoadConfig(load_format="headrace"))
    assert type(loader).__name__ == "HeadraceLoader"
    assert "headrace" not in sys.modules
    print("ok: the entry point adds the format, and loads neither vLLM's loaders nor Headrace")


def check_folders(root: Path) -> None:
    source = importlib.import_module(LOADERS).DefaultModelLoader.Source
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "shards and a stray file": ("sharded", {}),
        "one file": ("single", {}),
        "Mistral's format": ("mistral", {}),
        "pytorch_model.bin": ("bin", {}),
        "a model's own pattern": ("sharded", {"allow_patterns_overrides": ["stray.safetensors"]}),
        "secondary weights": (
            "sharded",
            {"secondary_weights": [source(str(root / "single"), None, prefix="audio.")]},
        ),
    }
    for case, (name, how) in cases.items():
        require_same(case, load("headrace", root / name, **how), load("auto", root / name, **how))
    require_refusal("an unknown option", "colour", root / "single", {"colour": "red"})


def check_skipping(root: Path) -> None:
    stats = importlib.import_module("headrace").stats
    before = stats().bytes_read
    ours = load(
        "headrace",
        root / "sharded",
        experts={1},
        is_unused_checkpoint_weight=lambda name: name.startswith("mtp."),
    )
    read = stats().bytes_read - before
    assert EXPERT_BYTES < read < 1.5 * EXPERT_BYTES, read
    theirs = load("auto", root / "sharded", experts={1})
    del theirs["mtp.weight"]
    require_same(f"1 of {EXPERTS} experts, for which {read} bytes were read", ours, theirs)


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_: Any) -> None: ...

        def do_GET(self) -> None:
            # It ignores ranges, so a client hangs up once it has the bytes that it wants.
            with suppress(ConnectionError):
                super().do_GET()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def check_store(root: Path) -> None:
    expected, draft = load("auto", root / "sharded"), load("auto", root / "single")
    with serving(root) as url:
        extra = {"location": f"{url}/sharded/"}
        require_same("weights on a server", load("headrace", root / "config", extra), expected)
        for case, name, wanted in (
            ("a draft model keeps its own weights", "single", draft),
            ("a draft model within the served one", "config", expected),
        ):
            require_same(case, load("headrace", root / name, extra, runner="draft"), wanted)
        require_refusal("a location beside local weights", "has weights", root / "single", extra)
        require_refusal("a head that would be lost", "lm_head", root / "config", extra, tied=True)


def check_reading_once(root: Path) -> None:
    distributed = importlib.import_module("vllm.distributed")
    distributed.init_distributed_environment(1, 0, f"file://{root}/store", 0, "gloo")
    distributed.initialize_model_parallel(backend="gloo")
    group = distributed.get_tp_group().device_group
    before = group._get_sequence_number_for_group()
    expected = load("headrace", root / "sharded")
    assert group._get_sequence_number_for_group() == before, "read_once is on by default"
    ours = load("headrace", root / "sharded", {"read_once": True})
    assert group._get_sequence_number_for_group() > before
    require_same("read_once, in vLLM's group of one rank", ours, expected)


def main() -> None:
    check_entry_point()
    # The platform would ask for its kernels, which loading does not need.
    with mock.patch.object(type(platforms.current_platform), "check_and_update_config"):
        config = VllmConfig()
    with tempfile.TemporaryDirectory() as name, set_current_vllm_config(config):
        root = Path(name)
        make_folders(root)
        for check in (check_folders, check_skipping, check_store, check_reading_once):
            check(root)
    print(f"The plug-in agrees with vLLM {metadata.version('vllm')}, on torch {torch.__version__}.")


if __name__ == "__main__":
    main()
