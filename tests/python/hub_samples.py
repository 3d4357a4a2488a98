"""What the tests of hf:// share."""

import importlib.util
import json

import numpy as np
import pytest

import headrace as hr
from headrace import _core
from servers.hub import Hub

MIB = 1 << 20
DATA = np.random.default_rng(0).bytes(6 * MIB + 5)
INDEX = "model.safetensors.index.json"
TREE = {"a.bin": b"a", "b/c.json": b"{}", "b/d/e f#?%.bin": b"eee", "b.bin": b"", "b0/é.bin": b"f"}


@pytest.fixture(name="cache")
def cache_fixture(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture(name="hub")
def hub_fixture(loopback_only, monkeypatch, cache):
    hub = Hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    if importlib.util.find_spec("huggingface_hub"):  # It has read the variables only once.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(cache.parent / "token"))
    yield hub
    hub.close()


@pytest.fixture(name="vendor")
def vendor_fixture(hub, python):
    """Runs code with huggingface_hub as `hf`, in a new process, as it reads variables once."""
    pytest.importorskip("huggingface_hub", minversion="2")
    start = f"""
import huggingface_hub as hf, huggingface_hub.constants
assert hf.constants.ENDPOINT == {hub.url!r}
assert hf.constants.HF_HUB_DISABLE_TELEMETRY and hf.constants.HF_HUB_DISABLE_XET
if True:"""
    return lambda code, **env: python(start + code, env=env, quiet=False).stdout


@pytest.fixture(name="model")
def model_fixture(tmp_path):
    """Makes the files of a checkpoint of three shards, whose tensors all hold `value`."""

    def make(value, elements=1000):
        files, weights = {"config.json": b"{}"}, {}
        for n in (1, 2, 3):
            weights[f"t{n}"] = name = f"model-0000{n}-of-00003.safetensors"
            hr.safetensors.save({f"t{n}": np.full(elements, value, "f4")}, tmp_path / "shard")
            files[name] = (tmp_path / "shard").read_bytes()
        return files | {INDEX: json.dumps({"weight_map": weights}).encode()}

    return make


def load(location, **options):
    tensors = hr.safetensors.load(location, **options)
    return {name: set(np.unique(np.from_dlpack(tensor))) for name, tensor in tensors.items()}


def all_of(value):
    return {name: {value} for name in ("t1", "t2", "t3")}


def contents(location, **options):
    with hr.open(location, **options) as file:
        out = bytearray(file.size)
        file.read(out)
        return out


def listing(location, recursive=False):
    return _core.Location(location).list(recursive)


def fill_cache(cache, commit, files):
    """As huggingface_hub leaves it after single downloads from o/r."""
    folder = cache / "models--o--r"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(commit)
    for name, data in files.items():
        path = folder / "snapshots" / commit / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder
