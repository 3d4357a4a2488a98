"""Finding, describing, loading and iterating over checkpoints."""

import gc
import json
import os
import re
import sys

import numpy as np
import pytest

import headrace as hr
from safetensors_files import encode, entry, frame, model, same, write, write_shards
from warming import wait_until_warm

MODEL = model()


@pytest.fixture
def single(tmp_path):
    return write(tmp_path / "model.safetensors", MODEL, {"format": "pt"})


@pytest.fixture
def index(tmp_path):
    return write_shards(tmp_path / "sharded", MODEL)


@pytest.fixture(params=["cpu", "cuda:0", "pinned", "managed"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param


def test_tensors_are_aligned_and_outlive_the_file(single, device):
    tensors = hr.safetensors.load(single, device)
    single.unlink()
    assert list(tensors) == list(MODEL)
    assert same(tensors, MODEL)
    assert {tensor.device for tensor in tensors.values()} == {device}
    assert all(tensor.address % 256 == 0 for tensor in tensors.values())
    tensors["flag"].close()
    assert tensors["weight"].to_bytes() == MODEL["weight"].tobytes()


def test_every_kind_of_location(single, index):
    shards = sorted(index.parent.glob("*.safetensors"))
    with hr.open(single) as file, hr.open(index) as open_index:
        places = [str(single), os.fsencode(single), single.parent, file, [file], open_index]
        for location in [*places, index, f"{index.parent}/", shards, iter(shards)]:
            assert same(hr.safetensors.load(location), MODEL), location
        assert not file.closed
    index.unlink()
    assert same(hr.safetensors.load(index.parent), MODEL)


def test_a_hugging_face_cache_with_its_links(index, tmp_path):
    snapshot, blobs = tmp_path / "snapshots" / "1a2b", tmp_path / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, file in enumerate(list(index.parent.iterdir())):
        file.rename(blobs / f"{number}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert same(hr.safetensors.load(snapshot), MODEL)
    assert same(hr.safetensors.load(snapshot / index.name), MODEL)


def test_a_folder_may_hold_other_files(single, index):
    for folder in (single.parent, index.parent):
        write(folder / "consolidated.safetensors", model(1))
        (folder / "._model.safetensors").write_bytes(b"a resource fork")
        (folder / "config.json").write_text("{}")
        assert same(hr.safetensors.load(folder), MODEL)


def test_an_index_as_windows_saves_it(index):
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    assert same(hr.safetensors.load(index), MODEL)


def test_an_index_with_numbers_that_only_python_writes(index):
    content = json.loads(index.read_text())
    index.write_text(json.dumps(content | {"metadata": {"loss": np.nan, "best": -np.inf}}))
    assert same(hr.safetensors.load(index), MODEL)


def test_the_index_decides_between_shards_and_hides_nothing(tmp_path):
    one, other = np.array([1]), np.array([2])
    (tmp_path / "part").mkdir()
    write(tmp_path / "a.safetensors", {"x": one, "y": one, "unlisted": one})
    write(tmp_path / "part" / "b.safetensors", {"y": other})
    index = tmp_path / "index.json"
    index.write_text(
        json.dumps({"weight_map": {"x": "./a.safetensors", "y": "part/b.safetensors"}})
    )
    assert same(hr.safetensors.load(index), {"x": one, "y": other, "unlisted": one})
    assert same(hr.safetensors.load(index, names=["unlisted"]), {"unlisted": one})


@pytest.mark.parametrize(
    "header",
    [
        b' \r\n{ "t" : {"data_offsets": [0, 4],\n"shape": [4], "dtype": "U8"} }   ',
        {"__metadata__": None, "t": entry()},
        {"t": entry() | {"later": {"shape": [1]}}, "__metadata__": {}},
        {"__metadata__": {"long": "x" * 200_000}, "t": entry()},
    ],
    ids=["spaces", "null metadata", "unknown field", "long"],
)
def test_any_spelling_of_a_header(tmp_path, header):
    (tmp_path / "file").write_bytes(frame(header, b"abcd"))
    assert hr.safetensors.load(tmp_path / "file") == {"t": b"abcd"}


def test_a_tensor_of_an_unknown_type_blocks_only_itself(tmp_path):
    path = write(tmp_path / "file", {"new": ("F8_E3M4", (4,), b"abcd")} | MODEL)
    new = hr.safetensors.info(path).tensors["new"]
    assert (new.dtype, new.shape, new.nbytes) == ("F8_E3M4", (4,), 4)
    assert same(hr.safetensors.load(path, names=list(MODEL)), MODEL)
    out = {"weight": np.zeros_like(MODEL["weight"])}
    assert "new" in hr.safetensors.load_into(path, out, strict=False).unexpected
    assert np.array_equal(out["weight"], MODEL["weight"])
    for call in (
        lambda: hr.safetensors.load(path),
        lambda: hr.safetensors.iterate(path, names=["new"]),
        lambda: hr.safetensors.load_into(path, {"new": np.zeros(4, "uint8")}, strict=False),
    ):
        with pytest.raises(ValueError, match="'new' has the unknown dtype 'F8_E3M4'"):
            call()


def test_info_reads_only_headers(tmp_path):
    large = {"large": np.ones(1 << 20, "float32"), "é\0\n": np.arange(3)}
    path = write(tmp_path / "large.safetensors", large, {"note": "ü"})
    with hr.record() as report:
        info = hr.safetensors.info(path)
    assert report.bytes < 100_000
    assert (info.files, info.metadata) == ([str(path)], {"note": "ü"})
    end = path.stat().st_size
    assert list(info.tensors) == list(large)
    assert info.tensors["é\0\n"] == hr.safetensors.TensorInfo(
        "int64", (3,), str(path), end - 24, 24
    )


def test_names_select_and_leave_other_shards_closed(index):
    os.unlink(hr.safetensors.info(index).tensors["flag"].file)
    loaded = hr.safetensors.load(index, names={"step", "weight"}, slices={"flag": slice(1)})
    assert same(loaded, {"weight": MODEL["weight"], "step": MODEL["step"]})
    assert hr.safetensors.load(index, names=[]) == {}


def test_slices_along_any_dimension(single, device):
    for part in (np.s_[1:3], np.s_[:, 3:], np.s_[..., :4], np.s_[2, ::-2, 1::3], np.s_[3:1]):
        loaded = hr.safetensors.load(single, device, slices={"experts": part})
        assert same(loaded, MODEL | {"experts": MODEL["experts"][part]}), part


def test_a_slice_of_more_ranges_than_run_at_once(tmp_path):
    stored = np.random.default_rng(0).integers(0, 255, (1500, 1600), "uint8")
    path = write(tmp_path / "large.safetensors", {"t": stored})
    assert same(hr.safetensors.load(path, slices={"t": np.s_[:, ::2]}), {"t": stored[:, ::2]})


def test_a_load_of_several_batches(tmp_path):
    stored = {f"{number}": np.full(10 << 20, number, "uint8") for number in range(1, 10)}
    hr.safetensors.save(stored, tmp_path)
    loaded = hr.safetensors.load(tmp_path, framework="numpy")
    assert all(np.array_equal(loaded[name], array) for name, array in stored.items())


def test_a_share_of_the_rows_reads_only_that(tmp_path):
    stored = {f"{number}": np.full((64, 1 << 14), number, "float32") for number in range(4)}
    path = write(tmp_path / "large.safetensors", stored)
    with hr.record() as report:
        hr.safetensors.load(path, slices=dict.fromkeys(stored, slice(32, None)))
    assert 0.5 <= report.bytes / path.stat().st_size < 0.51


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"names": ["weight", "wieght"]}, ValueError, "no tensor named 'wieght'"),
        ({"names": "weight"}, TypeError, "list of names"),
        ({"names": [1]}, TypeError, "must be a str"),
        ({"slices": {"wieght": slice(1)}}, ValueError, "no tensor named 'wieght'"),
        ({"slices": {"flag": np.s_[:, :]}}, ValueError, "'flag'.*too many"),
        ({"slices": {"flag": 3}}, ValueError, "'flag'.*out of range"),
        ({"slices": {"flag": "01"}}, TypeError, "not str"),
        ({"slices": [slice(1)]}, TypeError, "mapping"),
        ({"framework": "tf"}, ValueError, "'torch'"),
        ({"framework": "cupy"}, ValueError, "device='cuda'"),
        ({"framework": "numpy", "device": "cuda"}, ValueError, "device='cpu'"),
        ({"device": "gpu"}, ValueError, "unknown device"),
        ({"rout": "direct"}, TypeError, "rout"),
    ],
)
@pytest.mark.parametrize("function", ["load", "iterate"])
def test_wrong_arguments_raise_at_once(single, function, arguments, error, words):
    with pytest.raises(error, match=words):
        getattr(hr.safetensors, function)(single, **arguments)


def test_keywords_go_to_open(index):
    with hr.record() as report:
        hr.safetensors.load(index.parent, route="mapped")
    assert list(report.routes) == ["mapped"]


@pytest.mark.parametrize("read_ahead_bytes", [0, 500, 1 << 30])
def test_iterated_tensors_stay_valid(index, device, read_ahead_bytes):
    pairs = list(hr.safetensors.iterate(index, device, read_ahead_bytes=read_ahead_bytes))
    assert [name for name, _ in pairs] == list(MODEL)
    assert same(dict(pairs), MODEL)


def test_an_iterator_keeps_to_the_version_that_it_opened(single):
    tensors = hr.safetensors.iterate(single, read_ahead_bytes=0)
    hr.safetensors.save(model(1), single)
    assert same(dict(tensors), MODEL)


@pytest.mark.parametrize("end", ["close", "drop"])
def test_an_abandoned_iterator_lets_go(index, end):
    gc.collect()
    wait_until_warm()  # Warming opens earlier tests' files for a moment.
    before = len(os.listdir("/proc/self/fd"))
    tensors = hr.safetensors.iterate(index, framework="numpy")
    name, first = next(tensors)
    if end == "close":
        tensors.close()
    else:
        del tensors
    assert len(os.listdir("/proc/self/fd")) <= before
    assert np.array_equal(first, MODEL[name])


@pytest.mark.parametrize("device", ["cpu", "cuda:0"], indirect=True)
def test_exit_with_a_live_iterator(python, index, device):
    code = """
        import sys, headrace as hr
        tensors = hr.safetensors.iterate(sys.argv[1], sys.argv[2])
        kept = next(tensors)
    """
    python(code, index, device)


def test_more_shards_than_descriptors(python, tmp_path):
    index = write_shards(tmp_path, {f"{number}": np.array(number) for number in range(300)})
    (tmp_path / "other").write_bytes(encode({"299": np.array(-1)}))
    code = """
        import errno, os, resource, sys, headrace as hr
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        tensors = hr.safetensors.load(sys.argv[1], framework="numpy")
        assert [int(tensor) for tensor in tensors.values()] == list(range(300))

        tensors = hr.safetensors.iterate(sys.argv[1], read_ahead_bytes=0)
        os.replace(sys.argv[2], hr.safetensors.info(sys.argv[1]).files[-1])
        try:
            sys.exit(f"a replaced shard gave {dict(tensors)['299']}")
        except OSError as error:
            assert error.errno == errno.ESTALE
    """
    python(code, index, tmp_path / "other")


def test_progress_is_told_to_a_function_that_may_stop_the_load(index):
    total, calls = sum(array.nbytes for array in MODEL.values()), []
    hr.safetensors.load(index, progress=lambda *figures: calls.append(figures))
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)
    with pytest.raises(ZeroDivisionError):
        hr.safetensors.load(index, framework="numpy", progress=lambda *_: 1 / 0)


@pytest.mark.parametrize("tqdm", ["installed", "missing"])
def test_a_bar_is_shown_only_on_request(single, capfd, monkeypatch, tqdm):
    if tqdm == "missing":
        monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    else:
        monkeypatch.setattr(pytest.importorskip("tqdm").tqdm, "monitor_interval", 0)
    tensors = hr.safetensors.load(single)
    assert capfd.readouterr() == ("", "")
    hr.safetensors.save(tensors, single, progress=True)
    hr.safetensors.load(single, progress=True)
    hr.safetensors.load_into(single, tensors, progress=True)
    list(hr.safetensors.iterate(single, progress=True))
    lines = capfd.readouterr().err.split("\n")[:-1]
    assert [re.findall(r"(\w+): 100%", line)[-1] for line in lines] == ["Saving", *["Loading"] * 3]


def test_running_out_of_gpu_memory(stand_in, single):
    stand_in.fail("cuMemAlloc", 2)
    with pytest.raises(MemoryError):
        hr.safetensors.load(single, "cuda:0")
