"""Which files a model folder stands for."""

import json

import numpy as np
import pytest

import headrace as hr
from safetensors_files import encode

MODEL, INDEX = "model.safetensors", "model.safetensors.index.json"
ONE, TWO = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
UNET, ADAPTER = "diffusion_pytorch_model", "adapter_model.safetensors"


def weights(**values):
    return encode({name: np.array(value) for name, value in values.items()})


def index(**shards):
    return json.dumps({"weight_map": shards}).encode()


def shards(pattern, value, index_name=None, numbers=(1, 2)):
    """The tensors a, b and so on, each with this value in a file of its own."""
    names = {"abcdefghij"[i]: pattern.format(number) for i, number in enumerate(numbers)}
    files = {file: weights(**{name: value}) for name, file in names.items()}
    return files | ({index_name: index(**names)} if index_name else {})


def config(name, **more):
    return {"config.json": json.dumps({**more, "transformers_weights": name}).encode()}


RIGHT, WRONG = weights(a=1, b=1), weights(a=0, b=0)
EXPECTED = {"a": 1, "b": 1}
USUAL = "model-{:05}-of-00002.safetensors"
UNET_SHARD = UNET + "-{:05}-of-00002.safetensors"
STALE = index(a="model-00001-of-00013.safetensors", b="model-00013-of-00013.safetensors")


@pytest.fixture
def local(tmp_path):
    def make(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return make


@pytest.fixture
def http(server):
    def make(files):
        for name, content in files.items():
            server.put(f"folder/{name}", content)
        return f"{server.url}/folder/"

    return make


@pytest.fixture
def bucket(s3, tmp_path):
    def make(files):
        for name, content in files.items():
            s3.put(f"private/{tmp_path.name}/{name}", content)
        return f"s3://private/{tmp_path.name}"

    return make


def load(location, **options):
    tensors = hr.safetensors.load(location, framework="numpy", **options)
    return {name: int(value) for name, value in tensors.items()}


USUAL_NAMES = {
    "transformers' file before its index": {MODEL: RIGHT} | shards(USUAL, 0, INDEX),
    "diffusers' index before its file": {f"{UNET}.safetensors": WRONG}
    | shards(UNET_SHARD, 1, f"{UNET}.safetensors.index.json"),
    "diffusers' file before a stale index": {
        f"{UNET}.safetensors": RIGHT,
        f"{UNET}.safetensors.index.json": STALE,
    },
    "an adapter before other names": {ADAPTER: RIGHT, "optimizer.safetensors": WRONG},
    "the model before its adapter": {ADAPTER: WRONG} | shards(USUAL, 1, INDEX),
    "plain before a variant": {f"{UNET}.safetensors": RIGHT, f"{UNET}.fp16.safetensors": WRONG},
    "a configured file": {MODEL: WRONG, "in/x.safetensors": RIGHT} | config("in/x.safetensors"),
    "a configured index": {MODEL: WRONG}
    | shards("x{}.safetensors", 1, "x.safetensors.index.json")
    | config("x.safetensors.index.json", limit=[-np.inf, np.inf, np.nan], text='\\"NaN'),
    "a key that is nested or null": {MODEL: RIGHT}
    | config(None, inner={"transformers_weights": "x.safetensors"}),
    "a broken configuration without the key": {MODEL: RIGHT, "config.json": b"{,"},
    "the tagged shards of 0.1.0": shards(USUAL, 0)
    | shards("model-{:05}-of-00002-9f2c41d07be5.safetensors", 1, INDEX),
    "a save under way": {ONE: WRONG, ".headrace-lock": b"", f".headrace-save-1/{ONE}": WRONG}
    | shards(f".headrace-save-0123abcd/{USUAL}", 1, INDEX),
}

NEEDS_A_LISTING = {
    "a stale index and other shards": {INDEX: STALE} | shards(USUAL, 1),
    "a stale index and another name": {INDEX: STALE, "consolidated.safetensors": RIGHT},
    "a stale index and a file with its tensors": {INDEX: STALE, "merged.safetensors": RIGHT},
    "a stale index and its own name": {
        "x.safetensors.index.json": index(c=ONE),
        "x.safetensors": RIGHT,
    },
    "another format, converted": {"pytorch_model.bin": b"PK", "pytorch_model.safetensors": RIGHT},
    "another format and a variant": {"pytorch_model.bin": b"PK", "model.fp16.safetensors": RIGHT},
    "another format's index and a file with its tensors": {
        "pytorch_model.bin.index.json": index(a="pytorch_model-00001-of-00001.bin"),
        "pytorch_model-00001-of-00001.bin": b"PK",
        "merged.safetensors": RIGHT,
    },
    "a .bin that is no model": {"training_args.bin": b"PK", "x.safetensors": RIGHT},
    "a stale index and a variant": {INDEX: STALE, "model.fp16.safetensors": RIGHT},
    "the model's shards before another name": {"consolidated.safetensors": WRONG}
    | shards(USUAL, 1),
    "any plain name before its variant": {"v.1.safetensors": RIGHT, "v.1.bf16.safetensors": WRONG},
    "any index, with any shards": shards("part{}.safetensors", 1, "x.safetensors.index.json"),
    "an index of one file": {
        "x.safetensors": RIGHT,
        "x.safetensors.index.json": index(a="x.safetensors", b="x.safetensors"),
    },
    "a folder named like a file": {f"{MODEL}/x": b""} | shards(USUAL, 1, INDEX),
    "what a killed save of 0.1.0 left": {
        "x.safetensors": RIGHT,
        "model-00001-of-00001-9f2c41d07be5.safetensors": WRONG,
    },
}


@pytest.mark.parametrize("place", ["local", "http", "bucket"])
@pytest.mark.parametrize("case", USUAL_NAMES)
def test_each_name_loads_by_the_rule_of_its_library(request, place, case):
    assert load(request.getfixturevalue(place)(USUAL_NAMES[case])) == EXPECTED


@pytest.mark.parametrize("place", ["local", "bucket"])
@pytest.mark.parametrize("case", NEEDS_A_LISTING)
def test_a_listing_shows_the_one_checkpoint(request, place, case):
    assert load(request.getfixturevalue(place)(NEEDS_A_LISTING[case])) == EXPECTED


@pytest.mark.parametrize(
    "pattern",
    [
        "model-{:05}-of-00010.safetensors",
        "model-{}-of-10.safetensors",
        "model_{:05}-of-000010.safetensors",
        "model_{:02}_of_10.safetensors",
        "model.{:05}.of.00010.safetensors",
        "model-{}-OF-10.safetensors",
        "model.safetensors-{:05}-of-00010.safetensors",
        "model.fp16-{:05}-of-00010.safetensors",
        UNET + "-{:05}-of-00010.fp16.safetensors",
        "Best-of-3.1-8B-{:05}-of-00010-awq.safetensors",
    ],
)
@pytest.mark.parametrize("missing", [1, 4, 10])
def test_numbered_shards_load_only_when_all_are_there(local, pattern, missing):
    folder = local(shards(pattern, 1, numbers=range(1, 11)))
    assert list(load(folder).items()) == [(name, 1) for name in "abcdefghij"]
    (folder / pattern.format(missing)).unlink()
    with pytest.raises(ValueError, match=f"incomplete: number {missing} is missing"):
        load(folder, names=["b"])


def test_shards_may_count_from_zero(local):
    assert load(local(shards(USUAL, 1, numbers=[0, 1, 2]))) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (shards(USUAL, 1, numbers=[0, 2]), "number 1 is missing"),
        (shards(USUAL, 1, numbers=[0, 1]), "number 2 is missing"),
        (shards(USUAL, 1, numbers=[1, 2, 3]), "up to number 3"),
        (shards(USUAL, 1) | {"model-1-of-00002.safetensors": WRONG}, "number 1 twice"),
        ({INDEX: STALE, ONE: RIGHT}, "number 2 is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_set_is_refused(local, files, cause):
    with pytest.raises(ValueError, match=rf"model-\*-of-00002.*{cause}"):
        load(local(files))


@pytest.mark.parametrize(
    "names",
    [
        ("text.safetensors", "vision.safetensors"),
        ("lora.ema.safetensors", "lora.safetensors"),
        (f"{UNET}.safetensors", ADAPTER),
        ("model.bf16.safetensors", "model.fp16.safetensors"),
        ("model-00001-of-00001.safetensors", ONE),
        (ONE, "model_00002-of-00002.safetensors"),
        ("x-1-of-1.safetensors", "y-1-of-1.safetensors"),
        ("x.safetensors.index.json", "y.safetensors.index.json"),
    ],
    ids=" and ".join,
)
def test_two_checkpoints_are_never_merged(local, names):
    folder = local(dict(zip(names, (weights(a=1), weights(b=1)), strict=True)))
    with pytest.raises(ValueError, match="several checkpoints.*'{}', '{}'".format(*names)):
        load(folder)


VARIANTS = {
    "one file": {"model.fp16.safetensors": RIGHT},
    "transformers": shards(
        "model.fp16-{:05}-of-00002.safetensors", 1, "model.safetensors.index.fp16.json"
    ),
    "diffusers": {f"{UNET}.fp16.safetensors": WRONG}
    | shards(UNET + "-{}-of-2.fp16.safetensors", 1, f"{UNET}.safetensors.index.fp16.json"),
    "older diffusers": shards(
        UNET + "-{}-of-2.fp16.safetensors", 1, f"{UNET}.safetensors.fp16.index.json"
    ),
}


@pytest.mark.parametrize("place", ["local", "http"])
@pytest.mark.parametrize("case", VARIANTS)
def test_every_call_takes_a_variant(request, place, case):
    plain = {MODEL: weights(a=0), f"{UNET}.safetensors": WRONG} | config(MODEL)
    folder = request.getfixturevalue(place)(plain | VARIANTS[case])
    assert load(folder) == {"a": 0}
    assert load(folder, variant="fp16") == EXPECTED
    assert dict(hr.safetensors.iterate(folder, framework="numpy", variant="fp16")) == EXPECTED
    assert list(hr.safetensors.info(folder, variant="fp16").tensors) == ["a", "b"]
    out = {"a": np.array(7), "b": np.array(7)}
    hr.safetensors.load_into(folder, out, variant="fp16")
    assert out == EXPECTED


@pytest.mark.parametrize("case", VARIANTS)
def test_a_sole_variant_needs_no_asking(local, case):
    files = {name: content for name, content in VARIANTS[case].items() if content != WRONG}
    assert load(local(files)) == EXPECTED


def test_a_variant_is_never_ignored(local):
    folder = local({MODEL: WRONG, "x.ema.safetensors": RIGHT})
    assert load(folder, variant="ema") == EXPECTED
    assert load(folder / "x.ema.safetensors", variant="ema") == EXPECTED
    with pytest.raises(FileNotFoundError, match=f"no variant 'fp16', only '{MODEL}'"):
        load(folder, variant="fp16")
    with pytest.raises(ValueError, match="only a folder has variants"):
        load(folder / MODEL, variant="fp16")
    with pytest.raises(ValueError, match="one word"):
        load(folder, variant="a/../b")
    with pytest.raises(TypeError, match="variant must be a str"):
        load(folder, variant=16)


@pytest.mark.parametrize(
    ("files", "error", "cause"),
    [
        (config("x.safetensors"), FileNotFoundError, r"x\.safetensors"),
        (config("../x.safetensors"), ValueError, r"config\.json.*outside"),
        (config("adapter_model.bin"), ValueError, r"config\.json.*'adapter_model\.bin'"),
        (config(3), ValueError, r"config\.json.*is a number"),
        ({"config.json": b'{"transformers_weights": "x'}, ValueError, "not valid JSON"),
        ({"config.json": '{"transformers_weights": 1}'.encode("utf-16")}, ValueError, "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_configured_name_is_not_passed_over(local, files, error, cause):
    with pytest.raises(error, match=cause):
        load(local({MODEL: WRONG} | files))


@pytest.mark.parametrize("place", ["local", "http", "bucket"])
@pytest.mark.parametrize(
    "files",
    [{INDEX: STALE}, {INDEX: index(a=ONE, b=TWO), ONE: weights(a=1), "x.safetensors": WRONG}],
    ids=["all of them", "one, with another checkpoint there"],
)
def test_a_missing_shard_is_named(request, place, files):
    with pytest.raises(FileNotFoundError, match="-of-"):
        load(request.getfixturevalue(place)(files))


@pytest.mark.parametrize("place", ["local", "bucket"])
@pytest.mark.parametrize(
    "model",
    [
        INDEX,
        f"{UNET}.safetensors.index.json",
        "x.safetensors.index.json",
        "pytorch_model.bin",
        "pytorch_model.fp16.bin",
        "pytorch_model.bin.index.json",
        "pytorch_model-00001-of-00002.bin",
        f"{UNET}.bin",
        "adapter_model.bin",
        "tf_model.h5",
        "consolidated.00.pth",
    ],
)
def test_a_side_file_does_not_stand_in_for_the_model(request, place, model):
    folder = request.getfixturevalue(place)({model: STALE, "head.safetensors": weights(a=1)})
    with pytest.raises(ValueError, match=f"model is '{model}'.*'head.safetensors'"):
        load(folder)
    assert load(f"{folder}/head.safetensors") == {"a": 1}


def test_a_server_that_has_no_usual_name_or_refuses(http, server):
    folder = http({"x.safetensors": RIGHT})
    with pytest.raises(FileNotFoundError, match=f"neither '{MODEL}' nor"):
        load(folder)
    server.fault("status", status=403, times=None)
    with pytest.raises(PermissionError):
        load(folder)


@pytest.mark.parametrize("place", ["local", "http"])
@pytest.mark.parametrize(
    ("shard", "error"), [(TWO, ValueError), ("mtp.safetensors", FileNotFoundError)]
)
def test_an_entry_with_nothing_behind_it_blocks_only_who_asks(request, place, shard, error):
    files = shards(USUAL, 1) | {INDEX: index(a=ONE, b=TWO, extra=shard)}
    folder = request.getfixturevalue(place)(files)
    assert load(folder, names=["a", "b"]) == EXPECTED

    # The index does not list the tied name, which is therefore looked for in every shard.
    out = {"a": np.array(7), "b": np.array(7)}
    unmatched = hr.safetensors.load_into(folder, out | {"tied": out["a"]}, strict=False)
    assert out == EXPECTED
    assert unmatched == ([], [] if shard == TWO else ["extra"])

    for names in (None, ["extra"]):
        with pytest.raises(error, match=shard):
            load(folder, names=names)
    with pytest.raises(error, match=shard):
        hr.safetensors.load_into(folder, {"extra": np.array(7)}, strict=False)


def test_a_tied_name_may_be_listed_and_not_stored(local):
    folder = local({ONE: weights(a=1), INDEX: index(a=ONE, head=ONE)})
    shared = np.array(7)
    assert hr.safetensors.load_into(folder, {"a": shared, "head": shared}) == ([], [])
    assert shared == 1


def test_load_into_leaves_other_shards_closed(local):
    folder = local(shards(USUAL, 1, INDEX) | {TWO: b"cut"})
    out = {"a": np.array(7)}
    with pytest.raises(ValueError, match="unexpected in it: 'b'"):
        hr.safetensors.load_into(folder, out)
    assert hr.safetensors.load_into(folder, out, strict=False) == ([], ["b"])
    assert out == {"a": 1}
