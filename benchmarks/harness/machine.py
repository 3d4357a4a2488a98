"""Describes the hardware and software behind the figures."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.harness.bench import Bench
from benchmarks.harness.options import GiB

_GPU_FIELDS = "name,memory.total,driver_version,pcie.link.gen.max,pcie.link.width.max"


def describe(bench: Bench) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GiB
    folder = str(bench.options.folder)
    description = {
        "GPU": _output("nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv,noheader"),
        "CPU": f"{_processor()}, {len(os.sched_getaffinity(0))} available",
        "memory": f"{memory:.0f} GiB",
        "storage": _output("findmnt", "--noheadings", "--output=FSTYPE,SOURCE", "--target", folder),
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "CuPy": bench.gpu.cupy.__version__ if bench.has_gpu else "none",
        "CUDA runtime": str(bench.gpu.runtime.runtimeGetVersion()) if bench.has_gpu else "none",
        "torch": _installed_version("torch"),
    }
    for contender in (bench.headraces[0], *bench.peers):
        description[contender.library] = getattr(contender.load(), "__version__", "unknown")
    for name, value in sorted(os.environ.items()):
        if name.startswith(("HEADRACE_", "KVIKIO_")):
            description[name] = value
    return description


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return "unknown"
    return " ".join(done.stdout.split())


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
