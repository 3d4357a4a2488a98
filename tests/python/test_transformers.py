"""hr.transformers on local folders, beside transformers' own results."""

import gc
import inspect
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from unittest.mock import Mock

import pytest

import headrace as hr
from hub_samples import fill_cache
from tiny_models import (
    KINDS,
    assert_same_model,
    edit_json,
    models_fixture,  # noqa: F401
    rewrite,
    tensors_of,
)

pytestmark = pytest.mark.timeout(600)  # The first test imports transformers.
PATIENCE = 200


@pytest.fixture
def device(placed):
    return {"cpu": "cpu", "cuda": "cuda:0"}[placed[1]]


@pytest.fixture(autouse=True)
def _as_for_large_models(models, monkeypatch):
    monkeypatch.setattr("headrace.transformers._weights._READ_AHEAD_BYTES", 32768)


def stored_bytes(folder):
    return sum(tensor.nbytes for tensor in hr.safetensors.info(folder).tensors.values())


def header_bytes(folder):
    with hr.record() as report:
        hr.safetensors.info(list(folder.glob("*.safetensors")))
    return report.bytes


def before_each_parameter(monkeypatch, action):
    from transformers import core_model_loading

    original = core_model_loading.set_param_for_module

    def after_action(*arguments, **keywords):
        action()
        return original(*arguments, **keywords)

    monkeypatch.setattr(core_model_loading, "set_param_for_module", after_action)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("tied", "auto"), ("experts", "auto"), *product(KINDS, ["bfloat16"])]
)
def test_each_tensor_is_read_once_and_owns_its_memory(models, device, kind, dtype):
    folder = models.save(kind, max_shard_size="40KB")
    model, report = models.check(folder, models.auto(kind), dtype=dtype, device_map=device)
    assert report.bytes - header_bytes(folder) == stored_bytes(folder)
    assert model.name_or_path == str(folder)
    storages = {each.untyped_storage().data_ptr(): each for each in model.parameters()}
    assert len(storages) == len(list(model.parameters()))
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in storages.values())


def test_tensors_are_read_ahead_in_the_order_of_their_use(models, monkeypatch):
    from headrace._checkpoint import Reader

    expected, taken, expect, take = {}, {}, Reader.expect, Reader.take

    def note_expected(reader, rows):
        assert not taken
        expected[reader] = [row[:2] for row in rows]
        expect(reader, rows)

    def note_taken(reader, *row):
        taken.setdefault(reader, []).append(row)
        return take(reader, *row)

    monkeypatch.setattr(Reader, "expect", note_expected)
    monkeypatch.setattr(Reader, "take", note_taken)
    models.check(models.save("experts"), dtype="float16")
    assert taken == expected
    assert len(taken) > 1, "nothing was started while transformers was planning"
    assert {dtype for rows in taken.values() for _, dtype in rows} == {models.torch.float16}


def test_modules_that_stay_in_float32(models, device):
    folder = models.save("t5")
    model, _ = models.check(folder, models.auto("t5"), dtype="float16", device_map=device)
    types = {parameter.dtype for parameter in model.parameters()}
    assert types == {models.torch.float16, models.torch.float32}


@pytest.mark.parametrize("stored", ["float64", "float16", "float8_e4m3fn", "int8", "bool"])
def test_other_stored_types(models, device, stored):
    dtype = getattr(models.torch, stored)
    folder = rewrite(models.save(), lambda old: {name: old[name].to(dtype) for name in old})
    models.check(folder, dtype="bfloat16", device_map=device)


def test_a_model_that_is_loaded_in_inference_mode_can_be_trained(models, device):
    folder = models.save()
    with models.torch.inference_mode():
        model = hr.transformers.from_pretrained(models.auto(), folder, device_map=device)
    assert not any(parameter.is_inference() for parameter in model.parameters())


def test_the_default_device(models, device):
    folder = models.save()
    with models.torch.device(device):
        model = hr.transformers.from_pretrained(models.auto(), folder)
        expected = models.auto().from_pretrained(folder)
        on_host = hr.transformers.from_pretrained(models.auto(), folder, device_map="cpu")
    assert_same_model(model, expected)
    assert model.device == models.torch.device(device)
    assert {parameter.device.type for parameter in on_host.parameters()} == {"cpu"}


def test_a_prefix_that_is_added_or_dropped(models):
    folder = models.save("gpt2")
    models.check(folder, models.transformers.GPT2Model)
    rewrite(folder, lambda old: {name.removeprefix("transformer."): old[name] for name in old})
    models.check(folder, models.transformers.GPT2LMHeadModel)


def test_old_names(models):
    def old_name(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    folder = rewrite(models.save("bert"), lambda new: {old_name(name): new[name] for name in new})
    models.check(folder, models.auto("bert"))


@pytest.mark.parametrize("added", [0, 1])
def test_a_stored_copy_of_a_tied_weight(models, device, added):
    def with_head(old):
        return old | {"lm_head.weight": old["model.embed_tokens.weight"] + added}

    folder = rewrite(models.save("tied"), with_head)
    model, report = models.check(folder, device_map=device, dtype="bfloat16")
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (added == 0)
    assert report.bytes - header_bytes(folder) == stored_bytes(folder)


def test_what_the_model_does_not_want_is_not_read(models, device):
    folder = models.save()
    cls = models.transformers.AutoModelForSequenceClassification
    _, report = models.check(folder, cls, num_labels=3, device_map=device)
    head = hr.safetensors.info(folder).tensors["lm_head.weight"].nbytes
    assert report.bytes - header_bytes(folder) == stored_bytes(folder) - head


def test_sizes_that_do_not_match(models):
    folder = models.save()
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        hr.transformers.from_pretrained(models.auto(), folder, vocab_size=50)
    models.check(folder, vocab_size=50, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("shard", ["1GB", "40KB"])
def test_a_variant_in_a_subfolder(models, tmp_path, shard):
    models.build().save_pretrained(tmp_path / "part")
    models.build().save_pretrained(tmp_path / "part", variant="fp16", max_shard_size=shard)
    models.check(tmp_path, subfolder="part", variant="fp16")


def test_shards_that_repeat_a_name(models):
    from safetensors.torch import load, save_file

    folder = models.save(max_shard_size="40KB")
    for n, shard in enumerate(sorted(folder.glob("*.safetensors"))):
        repeated = {"model.norm.weight": models.torch.full((32,), float(n))}
        save_file(load(shard.read_bytes()) | repeated, shard, {"format": "pt"})
    models.check(folder)


@pytest.mark.parametrize(("kind", "shards"), [("tied", 1), ("llama", 3), ("bert", 1)])
def test_archives_of_torch(models, device, kind, shards):
    folder = models.save_as_archives(kind, shards)
    model, report = models.check(folder, models.auto(kind), dtype="bfloat16", device_map=device)
    assert report.bytes >= sum(4 * parameter.numel() for parameter in model.parameters())


def test_views_in_an_archive_become_weights_of_their_own(models, device):
    folder, names = models.save_as_archives(), [f"self_attn.{part}_proj.weight" for part in "qkv"]
    state, fused = models.torch.load(folder / "pytorch_model.bin"), models.torch.randn(32, 96)
    views = dict(zip(names, fused.t().chunk(3), strict=True))
    state |= {f"model.layers.0.{name}": view for name, view in views.items()}
    models.torch.save(state, folder / "pytorch_model.bin")
    model = hr.transformers.from_pretrained(models.auto(), folder, device_map=device)
    for name, view in views.items():
        weight = model.model.layers[0].get_parameter(name)
        assert weight.cpu().equal(view)
        assert weight.untyped_storage().nbytes() == weight.nbytes


def test_the_old_format_of_torch(models):
    folder = models.save_as_archives(_use_new_zipfile_serialization=False)
    models.check(folder, slow="zip archive")


def test_an_archive_runs_no_code(models, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = models.save_as_archives()
    models.torch.save({"weight": Trap()}, folder / "pytorch_model.bin")
    with pytest.raises(Exception, match="Weights only load failed"):
        hr.transformers.from_pretrained(models.auto(), folder)
    assert not (tmp_path / "ran").exists()


def test_a_name_on_the_hub(models, tmp_path):
    folder, commit = models.save(), "5" * 40
    fill_cache(tmp_path, commit, {path.name: path.read_bytes() for path in folder.iterdir()})
    for revision in ("main", commit):
        model, _ = models.check("o/r", cache_dir=tmp_path, revision=revision, local_files_only=True)
        assert model.name_or_path == "o/r"


def test_spellings_of_a_folder(models, monkeypatch):
    folder = models.save()
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder.parent)
    for location in (folder.name, f"~/{folder.name}", folder.as_uri(), os.fsencode(folder)):
        models.check(folder, location=location)


def test_offloading_to_the_disk(models, tmp_path):
    places = {"model": "cpu", "lm_head": "disk"}
    models.check(models.save(), device_map=places, offload_folder=tmp_path, slow="offloaded")


def test_tensor_parallelism(models, monkeypatch):
    load = models.transformers.modeling_utils.LoadStateDictConfig
    monkeypatch.setattr(
        "transformers.modeling_utils.LoadStateDictConfig",
        lambda **fields: load(**fields | {"device_mesh": "a mesh"}),
    )
    models.check(models.save(), slow="split among processes")


def test_a_state_dict(models):
    model = models.build().eval()
    arguments = {"config": model.config, "state_dict": model.state_dict()}
    models.check(None, type(model), **arguments, slow="in memory already")


@pytest.mark.parametrize("stored", [False, True])
def test_quantisers(models, monkeypatch, stored):
    from transformers.quantizers import HfQuantizer, auto
    from transformers.utils.quantization_config import QuantizationConfigMixin

    class Config(QuantizationConfigMixin):
        def __init__(self, **_):
            self.quant_method = "unchanged"

    class Quantizer(HfQuantizer):
        requires_calibration, is_trainable = False, False

        def is_serializable(self):
            return True

    monkeypatch.setitem(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "unchanged", Config)
    monkeypatch.setitem(auto.AUTO_QUANTIZER_MAPPING, "unchanged", Quantizer)
    folder = models.save()
    if stored:
        edit_json(folder / "config.json", quantization_config={"quant_method": "unchanged"})
        models.check(folder, dtype="bfloat16")
    else:
        models.check(folder, quantization_config=Config(), slow="quantised while")


def test_a_model_on_the_gpu_and_the_host(models, torch):
    models.check(models.save(), device_map={"model": 0, "lm_head": "cpu"})
    models.check(models.save("experts"), device_map="auto")


@pytest.mark.parametrize("kind", ["llama", "experts", "tied"])
def test_the_peak_of_gpu_memory(models, torch, monkeypatch, tmp_path, kind):
    monkeypatch.setattr("headrace.transformers._weights._READ_AHEAD_BYTES", 1 << 30)
    sizes = {"vocab_size": 32000, "hidden_size": 512, "intermediate_size": 1024}
    with torch.device("cuda:0"):
        saved = models.build(kind, **sizes, num_hidden_layers=12)
    saved.save_pretrained(tmp_path)
    del saved
    gc.collect()
    if kind == "tied":
        rewrite(
            tmp_path, lambda old: old | {"lm_head.weight": old["model.embed_tokens.weight"] + 0}
        )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model = hr.transformers.from_pretrained(
        models.auto(), tmp_path, dtype="bfloat16", device_map="cuda:0"
    )
    size = sum(parameter.nbytes for parameter in model.parameters())
    assert size <= torch.cuda.max_memory_allocated() - before <= 1.1 * size


@pytest.mark.parametrize("damage", ["*", "config.json", "model*", "model-00002-*", "the folder"])
def test_an_incomplete_folder_gives_the_error_of_transformers(models, damage):
    folder, cls = models.save(max_shard_size="40KB"), models.auto()
    for path in folder.glob(damage):
        path.unlink()
    if damage == "the folder":
        shutil.rmtree(folder)
    with pytest.raises((OSError, ValueError)) as theirs:
        cls.from_pretrained(folder)
    with pytest.raises(theirs.type, match=folder.name):
        hr.transformers.from_pretrained(cls, folder)


def test_a_damaged_shard_is_named(models):
    folder = models.save(max_shard_size="40KB")
    (shard,) = folder.glob("model-00002-*")
    os.truncate(shard, shard.stat().st_size - 1)
    with pytest.raises(ValueError, match=shard.name):
        hr.transformers.from_pretrained(models.auto(), folder)


@pytest.mark.parametrize("kwargs", [{}, {"dtype": "float32", "device_map": {"": "disk"}}])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_damage_is_named_where_transformers_meets_it_first(models, name, kwargs, tmp_path):
    models.build().config.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", dtype=None)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 12345\n")
    with pytest.raises(ValueError, match=f"{name}.*Git LFS pointer"):
        hr.transformers.from_pretrained(models.auto(), tmp_path, offload_folder=tmp_path, **kwargs)


@pytest.mark.parametrize(("text", "cause"), [('{"weight_', "JSON"), ("{}", "weight_map")])
def test_a_damaged_index_is_named(models, text, cause):
    folder = models.save(max_shard_size="40KB")
    (folder / "model.safetensors.index.json").write_text(text)
    with pytest.raises(ValueError, match=f"index.json.*{cause}"):
        hr.transformers.from_pretrained(models.auto(), folder)


def test_an_error_of_the_model_is_not_tried_again(models, monkeypatch):
    fail = Mock(side_effect=TypeError("the model's own"))
    folder = models.save()
    before_each_parameter(monkeypatch, fail)
    with pytest.raises(TypeError, match="the model's own"):
        hr.transformers.from_pretrained(models.auto(), folder)
    assert fail.call_count == 1


def test_what_is_no_class(models):
    with pytest.raises(TypeError, match="must be a model class"):
        hr.transformers.from_pretrained("gpt2", models.auto())


def test_a_file_that_changes_during_the_load(models, monkeypatch):
    folder = models.save()
    before_each_parameter(monkeypatch, lambda: os.utime(folder / "model.safetensors", (1, 1)))
    with pytest.raises(OSError, match="changed"):
        hr.transformers.from_pretrained(models.auto(), folder)


def test_the_model_does_not_depend_on_its_files(models):
    folder = models.save()
    model = hr.transformers.from_pretrained(models.auto(), folder)
    values = {name: tensor.clone() for name, tensor in tensors_of(model).items()}
    with (folder / "model.safetensors").open("r+b") as file:
        file.write(bytes(os.path.getsize(file.name)))
    assert all(tensor.equal(values[name]) for name, tensor in tensors_of(model).items())
    links = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
    assert not any(str(folder) in link for link in links)


def joined_functions():
    from transformers import core_model_loading, modeling_utils, utils

    places = [
        (modeling_utils.PreTrainedModel, "_load_pretrained_model"),
        (modeling_utils.PreTrainedModel, "tie_weights"),
        (modeling_utils, "load_state_dict"),
        (core_model_loading, "spawn_materialize"),
        (core_model_loading.WeightTransform, "add_tensor"),
        (utils.hub, "cached_files"),
    ]
    return [inspect.getattr_static(*place) for place in places]


@pytest.mark.parametrize("interrupted", [False, True])
def test_other_threads_load_meanwhile(models, monkeypatch, interrupted):
    folder, other, cls = models.save("tied"), models.save("experts"), models.auto()
    functions, main, others = joined_functions(), threading.current_thread(), []

    def load_in_both_ways():
        with hr.record() as report:
            cls.from_pretrained(other)
        assert (report.bytes, report.reasons) == (0, [])
        return models.check(other, dtype="float16")

    def meanwhile():
        if threading.current_thread() is main and not others:
            others.append(pool.submit(load_in_both_ways).result(PATIENCE))
            if interrupted:
                raise KeyboardInterrupt

    expected = cls.from_pretrained(folder)
    before_each_parameter(monkeypatch, meanwhile)
    with ThreadPoolExecutor(1) as pool:
        if interrupted:
            with pytest.raises(KeyboardInterrupt):
                hr.transformers.from_pretrained(cls, folder)
        else:
            assert_same_model(hr.transformers.from_pretrained(cls, folder), expected)
        assert len(others) == 1
        assert joined_functions() == functions
        pool.submit(load_in_both_ways).result(PATIENCE)


def test_loads_that_start_together_keep_their_types_and_ties(models):
    folder, cls, types = models.save("tied"), models.auto(), ["float16", "bfloat16", "float32"] * 3
    functions = joined_functions()
    with ThreadPoolExecutor(len(types)) as pool:
        loaded = list(
            pool.map(lambda dtype: hr.transformers.from_pretrained(cls, folder, dtype=dtype), types)
        )
    assert joined_functions() == functions
    assert models.torch.get_default_dtype() == models.torch.float32
    for model, dtype in zip(loaded, types, strict=True):
        assert_same_model(model, cls.from_pretrained(folder, dtype=dtype))
