"""`headrace info`."""

import numpy as np

import headrace as hr
from samples import MiB

TENSORS = {"a": np.zeros((2, MiB), "float32"), "b": np.zeros(3, "int8")}


def test_a_model_folder(cli, tmp_path):
    hr.safetensors.save(TENSORS, tmp_path, shard_bytes=MiB, metadata={"step": "7"})
    found = cli.json("info", tmp_path)
    assert found["tensors"] == [
        {"name": "a", "dtype": "float32", "shape": [2, MiB], "nbytes": 8 * MiB},
        {"name": "b", "dtype": "int8", "shape": [3], "nbytes": 3},
    ]
    assert (found["format"], len(found["files"]), found["bytes"]) == ("safetensors", 2, 8 * MiB + 3)
    assert found["metadata"]["step"] == "7"
    text = cli.run("info", tmp_path).stdout
    assert "2 x 1048576" in text
    assert "step: 7" in text


def test_only_the_headers_of_a_url_are_read(cli, server, tmp_path):
    hr.safetensors.save(TENSORS, tmp_path / "model.safetensors")
    np.save(tmp_path / "array.npy", TENSORS["a"])
    for file in tmp_path.iterdir():
        server.reset()
        found = cli.json("info", server.put(file.name, file.read_bytes()) + "?signature=hush")
        assert found["tensors"][0]["shape"] == [2, MiB]
        assert "hush" not in str(found)
        assert 0 < sum(each.last + 1 - each.first for each in server.requests()) < 2 * MiB


def test_a_file_of_no_known_format_is_refused(cli, tmp_path):
    (tmp_path / "notes").write_bytes(b"just some text")
    assert "notes" in cli.error("info", tmp_path / "notes", status=1)
