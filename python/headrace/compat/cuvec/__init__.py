"""CuVec's interface over `headrace.vector`: `import headrace.compat.cuvec as cuvec`."""

from pathlib import Path

from headrace import _paths
from headrace.compat.cuvec import cpython as cpython
from headrace.compat.cuvec import cuvec_cpython as cuvec_cpython
from headrace.compat.cuvec import swigcuvec
from headrace.compat.cuvec._arrays import __author__, __date__, __version__, typecodes
from headrace.compat.cuvec.cuvec import dev_set, dev_sync
from headrace.compat.cuvec.pycuvec import (
    CuVec,
    asarray,
    copy,
    cu_copy,
    cu_zeros,
    ones,
    ones_like,
    vec_types,
    zeros,
    zeros_like,
)

__all__ = [
    "CuVec",
    "__author__",
    "__date__",
    "__version__",
    "asarray",
    "cmake_prefix",
    "copy",
    "cu_copy",
    "cu_zeros",
    "dev_set",
    "dev_sync",
    "include_path",
    "ones",
    "ones_like",
    "swigcuvec",
    "typecodes",
    "vec_types",
    "zeros",
    "zeros_like",
]

include_path: Path = _paths.include_path / "headrace" / "ext" / "cuvec"
"""The folder that holds `cuvec.cuh`, `pycuvec.cuh`, `cuvec_cpython.cuh` and `cuvec.i`."""

cmake_prefix: Path = include_path / "cmake"
"""The folder to put on CMAKE_PREFIX_PATH, for `find_package(AMYPADcuvec)`."""
