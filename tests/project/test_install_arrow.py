"""Another CMake project can build the manual's example on an installed headrace::arrow."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def cache(build_tree):
    entries = dict(
        re.findall(r"^(\w+):\w+=(.*)$", (build_tree / "CMakeCache.txt").read_text(), re.M)
    )
    if entries["HEADRACE_BUILD_ARROW"] != "ON":
        pytest.skip("this tree was configured without HEADRACE_BUILD_ARROW")
    return entries


@pytest.fixture(scope="module")
def project(cache, root, build_tree, tool, tmp_path_factory):
    """A folder with the example, and the command that configures it."""
    folder = tmp_path_factory.mktemp("arrow").resolve()
    tool("cmake", "--install", build_tree, "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved elsewhere")
    page = (root / "docs" / "arrow-cpp.md").read_text()
    for language, name in [("cmake", "CMakeLists.txt"), ("cpp", "app.cpp")]:
        (folder / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    return folder, ["cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}"]


def test_the_example_reads_a_column(project, cache, tool):
    if not hr.devices():
        pytest.skip("no CUDA driver or device")
    pa = pytest.importorskip("pyarrow")
    folder, configure = project
    table = pa.table({"item": ["a", "b", "c"], "price": [15, None, 42]})
    with pa.ipc.new_file(folder / "sales.arrow", table.schema) as writer:
        writer.write(table)

    same_arrow = [f"-DArrow_DIR={cache['Arrow_DIR']}", f"-DPython_EXECUTABLE={sys.executable}"]
    tool(*configure, *same_arrow, "-DCMAKE_DISABLE_FIND_PACKAGE_Arrow=OFF")
    tool("cmake", "--build", folder / "build")
    output = tool(folder / "build" / "app", folder / "sales.arrow")
    assert "".join(output.split()) == "[15,null,42]"


def configure_with_package(configure, folder, library, headers):
    """Configures the example where Arrow is a CMake package, and Python cannot supply it."""
    (folder / "ArrowConfig.cmake").write_text(f"""
        add_library(Arrow::arrow_shared SHARED IMPORTED)
        set_target_properties(Arrow::arrow_shared PROPERTIES
          IMPORTED_LOCATION "{library}" INTERFACE_INCLUDE_DIRECTORIES "{headers}")
    """)
    options = ["-B", folder / "build", f"-DArrow_DIR={folder}", "-DPython_EXECUTABLE=/bin/false"]
    return subprocess.run([*configure, *options], capture_output=True, text=True, timeout=120)


def test_arrow_can_come_from_a_cmake_package(project, cache, tool, tmp_path):
    if not cache["Arrow_DIR"].endswith("NOTFOUND"):
        pytest.skip("this tree was built on an installed Arrow, which the example's test covers")
    pa = pytest.importorskip("pyarrow")
    library = min(Path(pa.__file__).parent.glob("libarrow.so.*"))
    done = configure_with_package(project[1], tmp_path, library, pa.get_include())
    assert done.returncode == 0, done.stderr
    tool("cmake", "--build", tmp_path / "build")
    assert str(library) in tool("ldd", tmp_path / "build" / "app")


def test_another_release_of_arrow_is_refused(project, tmp_path):
    config = tmp_path / "arrow" / "util" / "config.h"
    config.parent.mkdir(parents=True)
    config.write_text('#define ARROW_VERSION_STRING "24.1.0"\n')
    done = configure_with_package(project[1], tmp_path, tmp_path / "libarrow.so", tmp_path)
    assert done.returncode != 0
    assert "but Arrow 24.1 was found" in " ".join(done.stderr.split())


def test_without_arrow_the_error_says_what_is_missing(project):
    _, configure = project
    no_arrow = ["-DCMAKE_DISABLE_FIND_PACKAGE_Arrow=ON", "-DPython_EXECUTABLE=/bin/false"]
    done = subprocess.run([*configure, *no_arrow], capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "/bin/false has no pyarrow" in " ".join(done.stderr.split())
