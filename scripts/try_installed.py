"""Checks the Headrace installed in the running environment. Writes in the current folder."""

import importlib
import json
import os
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.compat import cuvec, kvikio

ENVIRONMENT = Path(sys.prefix).resolve()
COMMAND = ENVIRONMENT / "bin" / "headrace"


def run(*arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [COMMAND, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )


def libraries(pattern: str, text: str) -> set[Path]:
    return {Path(name).resolve() for name in re.findall(pattern, text, re.MULTILINE)}


def check_one_library() -> None:
    """A second copy would be a second engine, with its own threads, staging and settings."""
    installed = {path.resolve() for path in ENVIRONMENT.rglob("libheadrace*.so*")}
    assert len(installed) == 1, f"expected one library, found {installed}"

    mapped = libraries(r" (/.*/libheadrace[^/\n]*)$", Path("/proc/self/maps").read_text())
    assert mapped == installed, f"the extension loads {mapped}, not {installed}"

    trace = run("--version", LD_DEBUG="libs").stderr
    loaded = libraries(r"calling init: (/.*/libheadrace[^/\n]*)$", trace)
    assert loaded == installed, f"the command loads {loaded}, not {installed}"


def check_package(editable: bool) -> None:
    assert editable or Path(hr.__file__).resolve().is_relative_to(ENVIRONMENT), hr.__file__
    for name in ("_core.pyi", "py.typed"):
        assert Path(hr.__file__).with_name(name).exists(), name
    assert metadata.metadata("headrace")["License-Expression"] == "Apache-2.0"
    assert not (hr.include_path / "headrace" / "arrow").exists()
    assert hr.devices() == []
    data = os.urandom(3_000_001)
    out = bytearray(len(data))
    with hr.open("sample.bin", "w+") as file:
        file.write(data)
        assert file.read(out) == len(data)
    assert out == data


def check_checkpoint() -> None:
    weights = np.arange(12, dtype="float32").reshape(3, 4)
    hr.safetensors.save({"weights": weights}, "model.safetensors")
    loaded = hr.safetensors.load("model.safetensors", framework="numpy")
    assert np.array_equal(loaded["weights"], weights)
    assert "weights" in run("load", "model.safetensors").stdout


def check_torch_archive() -> None:
    """A wheel's own libzip comes before the system's."""
    with zipfile.ZipFile("empty.pt", "w") as archive:
        archive.writestr("empty/data.pkl", b"}.")
        archive.writestr("empty/version", b"3")
    trace = run("info", "empty.pt", LD_DEBUG="libs").stderr
    (loaded,) = libraries(r"calling init: (/.*/libzip[^/\n]*)$", trace)
    assert {path.resolve() for path in ENVIRONMENT.rglob("libzip.so*")} <= {loaded}


def check_compatibility_layers() -> None:
    assert (cuvec.include_path / "pycuvec.cuh").is_file()
    assert (cuvec.cmake_prefix / "AMYPADcuvecConfig.cmake").is_file()
    assert cuvec.ones(2).sum() == 2
    with kvikio.CuFile("sample.bin") as file:
        assert file.read(bytearray(10)) == 10


def check_plug_in() -> None:
    (entry,) = metadata.entry_points(group="vllm.general_plugins", name="headrace")
    entry.load()()
    assert "vllm" not in sys.modules


def check_command() -> None:
    assert run("--version").stdout == f"headrace {metadata.version('headrace')}\n"
    assert json.loads(run("doctor", "--json").stdout)["gpus"] == []
    results = json.loads(run("bench", "--size", "1MiB", "--json").stdout)
    assert results["device"] == "cpu"
    assert results["measurements"]


def check_extension() -> None:
    """An extension module builds against the package, and exchanges arrays with it."""
    assert (hr.include_path / "headrace" / "vector.hpp").resolve().is_relative_to(ENVIRONMENT)
    source = Path(__file__).resolve().parents[1] / "examples" / "extensions" / "cpython"
    options = [f"-DCMAKE_PREFIX_PATH={hr.cmake_prefix}", f"-DPython_EXECUTABLE={sys.executable}"]
    for arguments in (
        ["-S", str(source), "-B", "ext", "-DWITH_CUDA=OFF", *options],
        ["--build", "ext"],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, "ext")
    module = importlib.import_module("increment_cpython")
    assert module.incremented(hr.vector.ones((1, 2))).tolist() == [[2, 2]]


if __name__ == "__main__":
    check_one_library()
    check_package(editable=sys.argv[1:] == ["editable"])
    check_checkpoint()
    check_torch_archive()
    check_compatibility_layers()
    check_plug_in()
    check_command()
    check_extension()
    print(*sys.argv[1:], "install: the package and the command work, and share one library.")
