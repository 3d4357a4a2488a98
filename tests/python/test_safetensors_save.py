"""Saving. A kill or a failure at each system call is tested in C++."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from producers import Exchanged
from raw_cuda import slow_fill
from safetensors_files import model, same, write, write_shards

MODEL = model()
INDEX = "model.safetensors.index.json"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "model.safetensors"


def test_tensors_are_aligned_in_the_file(target):
    tensors = MODEL | {"large": np.ones(1 << 20, "uint8")}
    hr.safetensors.save(tensors, target)
    stored = hr.safetensors.info(target).tensors
    assert all(stored[name].offset % array.itemsize == 0 for name, array in tensors.items())
    assert min(tensor.offset for tensor in stored.values()) % 4096 == 0


def test_from_the_gpu_and_the_host_at_once_behind_a_kernel(gpu, target):
    size = 3 << 20
    address, stream = gpu.allocate(size), gpu.stream()
    slow_fill(address, size, 7, stream)
    hr.safetensors.save(MODEL | {"gpu": Exchanged(address, size, stream=stream)}, target)
    assert same(hr.safetensors.load(target), MODEL | {"gpu": np.full(size, 7, "uint8")})


def test_tied_weights_are_written_under_each_name(target):
    tied = {"embed": MODEL["weight"], "head": MODEL["weight"], "row": MODEL["weight"][1]}
    hr.safetensors.save(tied, target)
    assert same(hr.safetensors.load(target), tied)


def test_numpy_s_scalars_keep_their_types(target):
    scalars = {"step": np.int64(3), "loss": pytest.importorskip("ml_dtypes").bfloat16(0.5)}
    hr.safetensors.save(scalars, target)
    loaded = hr.safetensors.load(target, framework="numpy")
    assert same(loaded, {name: np.asarray(value) for name, value in scalars.items()})


def test_shards_and_their_index(tmp_path):
    folder = tmp_path / "new" / "folder"
    hr.safetensors.save(MODEL, folder, {"format": "pt"}, shard_bytes=400)
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    assert sorted(os.listdir(folder)) == [*shards, INDEX]
    assert json.loads((folder / INDEX).read_text()) == {
        "metadata": {"total_size": sum(array.nbytes for array in MODEL.values())},
        "weight_map": dict(zip(MODEL, [*shards, shards[2], shards[2]], strict=True)),
    }
    assert all(hr.safetensors.info(folder / name).metadata == {"format": "pt"} for name in shards)
    assert same(hr.safetensors.load(folder), MODEL)


def test_replacing_takes_the_conventional_names_and_removes_only_the_old_checkpoint(tmp_path):
    write_shards(tmp_path, MODEL)
    others = {"config.json", "adapter.safetensors", "model.fp16-00001-of-00001.safetensors"}
    for name in others:
        (tmp_path / name).touch()
    for seed, shard_bytes, count in [(1, 1, 5), (2, 400, 3), (3, 400, 3)]:
        hr.safetensors.save(model(seed), tmp_path / INDEX, shard_bytes=shard_bytes)
        shards = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
        assert set(os.listdir(tmp_path)) == {*others, *shards, INDEX}
        assert same(hr.safetensors.load(tmp_path), model(seed))


@pytest.mark.parametrize(
    "old",
    [
        "model-00001-of-00001-9f2c41d07be5.safetensors",
        "model.safetensors-00001-of-00001.safetensors",
        "pytorch_model_00001-of-00001.safetensors",
        "weights.safetensors",
    ],
)
def test_the_old_indexs_shards_go_whatever_they_are_called(tmp_path, old):
    write(tmp_path / old, MODEL)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(MODEL, old)}))
    assert same(hr.safetensors.load(tmp_path), MODEL)
    hr.safetensors.save(model(1), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["model-00001-of-00001.safetensors", INDEX]


def test_a_save_makes_the_usual_file_that_the_configuration_names(tmp_path, target):
    write(target, MODEL)
    (tmp_path / "config.json").write_text(json.dumps({"transformers_weights": target.name}))
    with pytest.raises(ValueError, match="transformers_weights"):
        hr.safetensors.save(model(1), tmp_path, shard_bytes=400)
    hr.safetensors.save(model(1), tmp_path)
    assert same(hr.safetensors.load(tmp_path), model(1))

    (tmp_path / "config.json").write_text(json.dumps({"transformers_weights": INDEX}))
    hr.safetensors.save(model(2), tmp_path)
    assert same(hr.safetensors.load(tmp_path), model(2))


def test_a_save_that_another_spelling_of_its_index_would_hide_is_refused(tmp_path):
    ours = tmp_path / "model.fp16.safetensors.index.json"
    hr.safetensors.save(MODEL, ours)
    usual = ours.rename(tmp_path / "model.safetensors.index.fp16.json")
    with pytest.raises(ValueError, match="another spelling"):
        hr.safetensors.save(model(1), ours)
    usual.rename(ours)
    hr.safetensors.save(model(1), ours)
    assert same(hr.safetensors.load(tmp_path, variant="fp16"), model(1))


def test_shards_keep_the_permissions_of_those_that_they_replace(tmp_path):
    hr.safetensors.save(MODEL, tmp_path, shard_bytes=400)
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    hr.safetensors.save(model(1), tmp_path, shard_bytes=400)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_save_stays_in_its_folder_when_the_working_directory_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    hr.safetensors.save(
        MODEL, "model", shard_bytes=400, progress=lambda *_: os.chdir(tmp_path / "other")
    )
    assert same(hr.safetensors.load(tmp_path / "model"), MODEL)


@pytest.mark.parametrize("kept", ["best.safetensors.index.json", f"{INDEX}.old"])
def test_shards_that_another_index_lists_stay(tmp_path, kept):
    write_shards(tmp_path, MODEL).rename(tmp_path / kept)
    old = set(os.listdir(tmp_path))
    for seed in (1, 2):
        hr.safetensors.save(model(seed), tmp_path, shard_bytes=400)
    shards = {os.path.basename(file) for file in hr.safetensors.info(tmp_path).files}
    assert set(os.listdir(tmp_path)) == {*old, *shards, INDEX}
    assert same(hr.safetensors.load(tmp_path), model(2))


@pytest.mark.parametrize("old_shards", [None, 400])
@pytest.mark.parametrize("new_shards", [None, 400])
def test_a_folder_of_links_is_saved_without_changing_their_targets(
    tmp_path, old_shards, new_shards
):
    original, copy = tmp_path / "original", tmp_path / "copy"
    hr.safetensors.save(MODEL, f"{original}/", shard_bytes=old_shards)
    copy.mkdir()
    for file in original.iterdir():
        (copy / file.name).symlink_to(file)
    before = sorted(os.listdir(copy))
    with pytest.raises(ZeroDivisionError):
        hr.safetensors.save(model(1), copy, shard_bytes=new_shards, progress=lambda *_: 1 / 0)
    assert sorted(os.listdir(copy)) == before

    hr.safetensors.save(model(1), copy, shard_bytes=new_shards)
    assert same(hr.safetensors.load(original), MODEL)
    assert same(hr.safetensors.load(copy), model(1))
    assert set(map(str, copy.glob("*.safetensors"))) == set(hr.safetensors.info(copy).files)


@pytest.mark.parametrize("shard_bytes", [None, 400])
def test_an_empty_name_is_not_the_working_directory(target, monkeypatch, shard_bytes):
    monkeypatch.chdir(write(target, MODEL).parent)
    with pytest.raises(FileNotFoundError):
        hr.safetensors.save(model(1), "", shard_bytes=shard_bytes)
    assert os.listdir() == [target.name]


def test_an_old_index_may_list_the_single_files_name(tmp_path, target):
    write(target, {"a": np.ones(1)})
    write(tmp_path / "extra.safetensors", {"b": np.ones(1)})
    weight_map = {"a": target.name, "b": "extra.safetensors"}
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    hr.safetensors.save({"a": np.zeros(1)}, tmp_path)
    assert same(hr.safetensors.load(tmp_path), {"a": np.zeros(1)})
    # It is not called like a shard, and holds what the new checkpoint lacks.
    assert (tmp_path / "extra.safetensors").exists()


@pytest.mark.parametrize("old", [None, "weights.safetensors"])
def test_a_killed_save_adds_nothing_to_a_folder(python, tmp_path, old):
    if old:
        write(tmp_path / old, MODEL)
    code = """
        import os, sys, headrace as hr
        def die(moved, total):
            if moved == total:
                os._exit(0)
        hr.safetensors.save({"a": b"1", "b": b"2"}, sys.argv[1], shard_bytes=1, progress=die)
        sys.exit("the save went on")
    """
    python(code, tmp_path)
    assert [file.name for file in tmp_path.glob("[!.]*")] == ([old] if old else [])
    if old:
        assert same(hr.safetensors.load(tmp_path), MODEL)
    hr.safetensors.save(MODEL, tmp_path)
    assert not list(tmp_path.glob(".*"))


def test_an_interrupted_save_leaves_the_folder_as_it_was(tmp_path):
    def interrupt(moved, total):
        if moved == total:
            raise KeyboardInterrupt

    write_shards(tmp_path, MODEL)
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        hr.safetensors.save(model(1), tmp_path, shard_bytes=1, progress=interrupt)
    assert sorted(os.listdir(tmp_path)) == before
    assert same(hr.safetensors.load(tmp_path), MODEL)


def test_saves_into_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: hr.safetensors.save(model(n), tmp_path, shard_bytes=400), range(8)))
    loaded = hr.safetensors.load(tmp_path, framework="numpy")
    assert same(loaded, model(int(loaded["step"])))
    assert len(os.listdir(tmp_path)) == 4


def test_an_open_file_is_cut_to_size_and_left_open(target):
    target.write_bytes(bytes(10_000))
    with hr.open(target, "r+") as file:
        hr.safetensors.save(MODEL, file)
        assert same(hr.safetensors.load(file), MODEL)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"tensors": {"t": np.ones(2, ">f4")}}, ValueError, "'t'.*>f4"),
        ({"tensors": {"t": np.ones(2, "complex128")}}, ValueError, "'t'.*complex128"),
        ({"tensors": {"t": np.datetime64("2000")}}, ValueError, "'t'.*datetime64"),
        ({"tensors": {"t": 1.5}}, TypeError, "'t'.*not float"),
        ({"tensors": {"__metadata__": b""}}, ValueError, "reserves"),
        ({"tensors": {0: b""}}, TypeError, "name must be a str"),
        ({"tensors": {"\ud800": b""}}, UnicodeError, "surrogate"),
        ({"tensors": "swapped arguments"}, TypeError, "mapping"),
        ({"metadata": {"epoch": 3}}, TypeError, "value of metadata must be a str"),
        ({"shard_bytes": 100}, ValueError, "need a folder"),
        ({"shard_bytes": 0}, ValueError, "at least 1"),
    ],
)
def test_a_refused_save_changes_nothing(target, arguments, error, words):
    before = write(target, MODEL).read_bytes()
    with pytest.raises(error, match=words):
        hr.safetensors.save(**{"tensors": model(1), "location": target} | arguments)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [before]


@pytest.mark.parametrize("folder", ["s3://private", "s3://private/a b%2F/model"])
def test_a_remote_folder_is_replaced_and_found_without_a_slash(s3, folder):
    hr.safetensors.save(MODEL, folder, shard_bytes=400)
    old = hr.safetensors.info(folder).files
    hr.safetensors.save(model(1), f"{folder}/")
    assert same(hr.safetensors.load(folder), model(1))
    assert len(old) == 3
    for shard in old:
        with pytest.raises(FileNotFoundError):
            hr.open(shard)


@pytest.mark.parametrize("name", ["uint1", "uint4", "int4"])
def test_torchs_narrow_integers_are_not_saved_as_bytes(cpu_torch, tmp_path, name):
    narrow = cpu_torch.empty(4, dtype=getattr(cpu_torch, name))
    with pytest.raises(ValueError, match=f"'t'.*no dtype.*torch.{name}"):
        hr.safetensors.save({"t": narrow}, tmp_path / "model.safetensors")
