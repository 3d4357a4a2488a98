import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

TENSORS = {f"layer.{index:02}": np.full((4, index), index, "f4") for index in range(12)}
NBYTES = sum(tensor.nbytes for tensor in TENSORS.values())


@pytest.fixture
def checkpoint(tmp_path):
    hr.safetensors.save(TENSORS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_it_prints_tensors_bytes_speed_and_routes(cli, checkpoint):
    text = cli.run("load", checkpoint, "--device", "cpu").stdout
    for line in (
        r"layer\.03 +float32 +4 x 3 +48 B",
        r"and 2 more, which --all lists",
        r"tensors +12",
        rf"bytes +{NBYTES} \(1\.0 KiB\)",
        r"speed +[\d.]+ GB/s, in [\d.]+ s",
        r"routes +buffered: .*",
    ):
        assert re.search(f"^{line}$", text, re.MULTILINE), text
    assert cli.run("load", checkpoint, "--all").stdout.count("layer.") == 12


def test_a_file_an_index_and_a_folder_give_the_same_tensors(cli, checkpoint, tmp_path, gpu):
    folder = tmp_path / "sharded"
    folder.mkdir()
    hr.safetensors.save(TENSORS, folder, shard_bytes=300)
    expected = [
        {"name": name, "dtype": "float32", "shape": list(tensor.shape), "nbytes": tensor.nbytes}
        for name, tensor in TENSORS.items()
    ]
    for path in (checkpoint, folder, *folder.glob("*.json")):
        found = cli.json("load", path)
        assert sorted(found["tensors"], key=lambda tensor: tensor["name"]) == expected
        assert (found["format"], found["bytes"]) == ("safetensors", NBYTES)
        assert (found["device"], found["gpu"]) == ("cuda:0", gpu.name)
        assert found["bytes_per_second"] == pytest.approx(NBYTES / found["seconds"])


@pytest.mark.parametrize(("dtype", "shown"), [(">f8", "float64"), ("U2", "'<U2'")])
def test_an_array_is_known_by_its_name_or_its_first_bytes(cli, tmp_path, dtype, shown):
    for name in ("array.npy", "array"):
        hr.npy.save(tmp_path / name, np.ones((3, 5000), dtype, "F"))
        found = cli.json("load", tmp_path / name, "--route", "buffered")
        tensor = {"name": "array", "dtype": shown, "shape": [3, 5000], "nbytes": 120_000}
        assert (found["format"], found["tensors"]) == ("npy", [tensor])
        assert found["routes"] == {"buffered": 120_000 + 4096}


def test_a_url_loads_with_its_header_and_shows_no_secret(cli, checkpoint, server):
    server.fault("require", value="hunter2", times=None)
    url = server.put("model", checkpoint.read_bytes())
    found = cli.json("load", f"{url}?token=hunter2", "--header", "Authorization: hunter2")
    assert (found["path"], found["bytes"], list(found["routes"])) == (url, NBYTES, ["remote"])
    assert "401" in cli.error("load", url, status=1)


@pytest.mark.parametrize("url", ["s3://bucket/", "s3://bucket/model", "s3://bucket/model/"])
def test_a_model_folder_on_a_server(cli, checkpoint, server, url):
    for folder in ("bucket", "bucket/model"):
        server.put(f"{folder}/model.safetensors", checkpoint.read_bytes())
    found = cli.json("load", url, "--anonymous", env={"AWS_ENDPOINT_URL": server.url})
    assert found["bytes"] == NBYTES


def test_a_tensor_s_name_cannot_steer_the_terminal(cli, checkpoint):
    hr.safetensors.save({"\x1b[2J\n": np.zeros((), "u1")}, checkpoint)
    assert re.search(r"\\x1b\[2J\\x0a +uint8 +scalar", cli.run("load", checkpoint).stdout)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("table", b"ARROW1\0\0", "does not link Arrow"),
        ("table.arrows", b"\xff\xff\xff\xff\x78\0\0\0", "does not link Arrow"),
        ("array.npy", b"\x93NUMPY", "truncated"),
        ("arrays.npz", b"PK\3\4", "ZIP archive"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("missing", None, "No such file"),
    ],
)
def test_what_cannot_be_loaded_is_named_with_the_cause(cli, tmp_path, name, contents, cause):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    assert re.search(f"{name}.*{cause}", cli.error("load", tmp_path / name, status=1))


def test_a_variant_is_loaded_on_request(cli, checkpoint, tmp_path):
    hr.safetensors.save({"half": np.ones(2, "f2")}, tmp_path / "model.fp16.safetensors")
    load = ("load", tmp_path, "--device", "cpu")
    assert "float16" not in cli.run(*load).stdout
    assert "float16" in cli.run(*load, "--variant", "fp16").stdout
    assert "no variant 'bf16'" in cli.error(*load, "--variant", "bf16", status=1)


def test_more_than_the_host_s_memory_is_refused(cli, tmp_path):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "u1", (8 << 40,))
    message = cli.error("load", tmp_path / "sparse.npy", "--device", "cpu", status=1)
    (tmp_path / "sparse.npy").unlink()
    assert "8 TiB needed" in message


def test_the_sample_checkpoint_loads(cli, tmp_path):
    script = Path(__file__).resolve().parents[2] / "examples" / "make_checkpoint.py"
    sample = tmp_path / "sample.safetensors"
    subprocess.run([sys.executable, script, sample], check=True, timeout=100)
    found = cli.json("load", sample, "--device", "cpu")
    sample.unlink()
    assert (len(found["tensors"]), found["bytes"] >> 20) == (41, 234)
