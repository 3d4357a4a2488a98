"""`headrace info` and `load` on torch's own formats."""

import pytest

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STATE = {"weight": torch.ones(4, 6).T, "optimizer": {"step": torch.tensor(3), "rate": 0.1}}


def rows(found):
    return {each["name"]: (each["dtype"], each["shape"]) for each in found["tensors"]}


def test_the_records_of_a_file(cli, server, tmp_path):
    torch.save(STATE | {"view": STATE["weight"][1:]}, tmp_path / "state.pt")
    url = server.put("state", (tmp_path / "state.pt").read_bytes())
    for found in (cli.json("info", url), cli.json("load", tmp_path / "state.pt")):
        assert rows(found) == {"data/0": ("float32", [24]), "data/1": ("int64", [1])}
        assert (found["format"], found["bytes"]) == ("torch", 104)


def test_the_items_of_a_distributed_checkpoint(cli, tmp_path):
    dcp.save(STATE, storage_writer=dcp.FileSystemWriter(tmp_path, thread_count=2), no_dist=True)
    found = cli.json("load", tmp_path, "--device", "cpu")
    listed = rows(found)
    assert (found["format"], listed) == ("dcp", rows(cli.json("info", tmp_path)))
    files = [rows(cli.json("info", file)) for file in tmp_path.glob("*.distcp")]
    assert files[0] | files[1] == listed != files[0]
    assert listed.pop("optimizer.rate")[0] == "uint8"
    assert listed == {"weight": ("float32", [6, 4]), "optimizer.step": ("int64", [])}


def test_what_cannot_be_listed_is_named_with_the_cause(cli, tmp_path):
    torch.save(STATE, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert "headrace.torch.load" in cli.error("info", tmp_path / "old.pt", status=1)
    dcp.save(STATE, checkpoint_id=tmp_path / "run", no_dist=True)
    file, index = tmp_path / "run" / "__0_0.distcp", tmp_path / "run" / ".metadata"
    file.write_bytes(file.read_bytes()[:-1])
    assert "cut short" in cli.error("info", tmp_path / "run", status=1)
    index.write_bytes(index.read_bytes().replace(b"__0_0.distcp", b"../_0.distcp"))
    assert "outside its folder" in cli.error("info", tmp_path / "run", status=1)
