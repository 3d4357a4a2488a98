"""After a save, loads of its location and of its folder give the new values, or it was refused."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from safetensors_files import encode
from test_store_contract import WRITABLE, make_store

MODEL, INDEX = "model.safetensors", "model.safetensors.index.json"
UNET, ADAPTER = "diffusion_pytorch_model", "adapter_model"


def version(number, names="abc"):
    return {name: np.array(number) for name in names}


class Folder:
    def __init__(self, store):
        self.store, self.put = store, store.put

    def save(self, number, name="", names="abc", **options):
        location = f"{self.store.root}/{name}"
        hr.safetensors.save(version(number, names), location, **options, **self.store.options)

    def load(self, name="", **options):
        location = f"{self.store.root}/{name}"
        return hr.safetensors.load(location, framework="numpy", **options, **self.store.options)

    def configure(self, name):
        self.put("config.json", json.dumps({"transformers_weights": name}).encode())

    def contents(self):
        return {name: self.store.get(name) for name in self.store.names()}

    def refuses(self, cause, name="", error=ValueError, **options):
        before = self.contents()
        with pytest.raises(error, match=cause):
            self.save(9, name, **options)
        assert self.contents() == before

    def strays(self):
        """The weights that are no part of what loads."""
        files = hr.safetensors.info(f"{self.store.root}/", **self.store.options).files
        loaded = {file.rsplit("/", 1)[1] for file in files}
        return {name for name in self.store.names() if name.endswith(".safetensors")} - loaded


@pytest.fixture(params=WRITABLE)
def anywhere(request):
    return Folder(make_store(request.param, request))


@pytest.fixture(params=["local", "s3"])
def folder(request):
    return Folder(make_store(request.param, request))


@pytest.fixture
def bucket(request):
    return Folder(make_store("s3", request))


def test_a_name_that_is_a_folder_stays_one(anywhere):
    for number, shard_bytes in enumerate([8, None, 16, None]):
        anywhere.save(number, "a", shard_bytes=shard_bytes)
        assert anywhere.load("a") == anywhere.load("a/") == version(number)


@pytest.mark.parametrize("name", ["a", "a/"])
def test_a_name_that_is_a_file_stays_one(anywhere, name):
    anywhere.save(1, "a")
    anywhere.refuses("/a'", name, (ValueError, OSError), shard_bytes=8)
    anywhere.save(2, "a")
    assert anywhere.load("a") == version(2)


@pytest.mark.parametrize("stem", [UNET, "consolidated"])
def test_a_folder_keeps_the_stem_of_its_checkpoint(folder, stem):
    folder.save(0, f"{stem}.safetensors")
    for number, shard_bytes in enumerate([None, 8, None], 1):
        folder.save(number, shard_bytes=shard_bytes)
        assert folder.load() == version(number)
        assert all(name.startswith(stem) for name in folder.contents())
        assert not folder.strays()


def test_an_adapter_stays_one_file_as_peft_reads_no_other(anywhere):
    anywhere.save(1, f"{ADAPTER}.safetensors")
    anywhere.save(2)
    assert list(anywhere.contents()) == [f"{ADAPTER}.safetensors"]
    assert anywhere.load() == version(2)


@pytest.mark.parametrize("other", [f"{UNET}.fp16.safetensors", f"{UNET}.bin"])
def test_a_variant_or_another_format_shows_the_library_and_stays(folder, other):
    folder.put(other, encode(version(1)))
    folder.save(2)
    assert folder.load() == version(2)
    assert all(name.startswith(UNET) for name in folder.contents())
    assert folder.store.get(other) == encode(version(1))


def test_a_stale_index_does_not_decide_the_stem(folder):
    folder.put(INDEX, json.dumps({"weight_map": {"a": "gone.safetensors"}}).encode())
    folder.save(1, f"{UNET}.safetensors")
    folder.save(2)
    assert folder.load() == version(2)
    assert not folder.strays()


@pytest.mark.parametrize("name", ["ema", "optimizer"])
def test_a_file_of_another_name_is_never_replaced(folder, name):
    folder.save(1, f"{name}.safetensors")
    folder.save(2)
    assert (folder.load(), folder.load(f"{name}.safetensors")) == (version(2), version(1))


def test_a_base_model_does_not_replace_its_adapter(folder):
    folder.save(1, f"{ADAPTER}.safetensors", names=["lora"])
    folder.refuses(f"share no name.*{ADAPTER}.*'{MODEL}'")
    folder.save(2, MODEL)
    folder.save(3)
    assert folder.load() == version(3)
    assert folder.load(f"{ADAPTER}.safetensors") == version(1, ["lora"])


PAIRS = [("model", ADAPTER), ("model", UNET), (UNET, ADAPTER)]


@pytest.mark.parametrize("stems", PAIRS, ids=str)
def test_of_two_libraries_the_one_that_shares_names_is_replaced(folder, stems):
    for stem in stems:
        folder.save(1, f"{stem}.safetensors", names=[stem])
    folder.refuses(f"both '{stems[0]}.*'{stems[1]}.*neither")
    folder.refuses(f"both '{stems[0]}.*'{stems[1]}.*each", names=stems)
    folder.save(2, names=[stems[1]])
    assert folder.load(f"{stems[0]}.safetensors") == version(1, [stems[0]])
    folder.save(3, names=[stems[0]])
    for stem, number in zip(stems, (3, 2), strict=True):
        name = min(name for name in folder.contents() if name.startswith(f"{stem}."))
        assert folder.load(name) == version(number, [stem])


@pytest.mark.parametrize("sign", ["adapter_config.json", f"{ADAPTER}.bin"])
def test_a_first_adapter_does_not_replace_its_base_model(folder, sign):
    folder.save(1, MODEL)
    folder.put(sign, b"{}")
    folder.refuses(f"share no name.*'{MODEL}'.*{ADAPTER}", names=["lora"])


def test_an_adapter_is_not_replaced_by_an_index(folder):
    folder.save(1, f"{ADAPTER}.safetensors")
    folder.refuses("PEFT reads only", shard_bytes=1 << 30)
    folder.refuses("PEFT reads only", f"{ADAPTER}.safetensors.index.json")


def test_consolidated_stays_beside_another_checkpoint(folder):
    folder.save(1, "consolidated.safetensors")
    folder.save(1, "optimizer.safetensors", names=["moment"])
    folder.save(2)
    assert (folder.load(), folder.load("consolidated.safetensors")) == (version(2), version(1))


@pytest.mark.parametrize("stem", [UNET, f"{UNET}.fp16", "any"])
def test_a_file_that_its_index_would_hide_is_refused(folder, stem):
    folder.save(1, f"{stem}.safetensors.index.json", shard_bytes=8)
    folder.refuses(f"before the index '{stem}", f"{stem}.safetensors")


def test_a_file_that_wins_over_its_index_is_saved(folder):
    folder.save(1, shard_bytes=8)
    folder.save(2, MODEL)
    assert folder.load() == version(2)


@pytest.mark.parametrize("listed", ["gone.safetensors", f"{UNET}.safetensors"])
def test_an_index_that_is_stale_or_lists_the_file_hides_nothing(folder, listed):
    folder.put(f"{UNET}.safetensors.index.json", json.dumps({"weight_map": {"a": listed}}).encode())
    for number in (1, 2):
        folder.save(number, f"{UNET}.safetensors")
        assert folder.load() == version(number)


@pytest.mark.parametrize(
    "named", [MODEL, INDEX, "own.safetensors", "own.safetensors.index.json", "in/x.safetensors"]
)
def test_a_folder_is_saved_to_what_its_configuration_names(folder, named):
    folder.configure(named)
    for number in (1, 2):
        folder.save(number)
        assert folder.load() == folder.load(named) == version(number)


@pytest.mark.parametrize(
    ("named", "target", "shard_bytes"),
    [
        (MODEL, "", 8),
        (MODEL, INDEX, 8),
        (INDEX, MODEL, None),
        ("own.safetensors", MODEL, None),
        ("own.safetensors", INDEX, None),
        ("own.safetensors", "own.safetensors.index.json", None),
    ],
)
def test_a_save_that_the_configuration_would_hide_is_refused(folder, named, target, shard_bytes):
    folder.save(1, named)
    folder.configure(named)
    folder.refuses(rf"config\.json names '{named}'", target, shard_bytes=shard_bytes)
    folder.save(2, "best.safetensors.index.json")
    assert folder.load() == version(1)


def test_a_configuration_that_no_load_gets_past_is_refused(folder):
    folder.configure("../outside.safetensors")
    folder.refuses(r"cannot save.*config\.json.*outside")


def test_a_server_loses_old_shards_that_no_index_lists(bucket):
    bucket.put("model-00001-of-00001.safetensors", encode(version(1)))
    bucket.save(2)
    assert not bucket.strays()


def test_a_server_keeps_the_shards_of_a_copied_index(bucket):
    bucket.save(1, shard_bytes=8)
    bucket.put("best.safetensors.index.json", bucket.store.get(INDEX))
    bucket.save(2, shard_bytes=8)
    assert (bucket.load(), bucket.load("best.safetensors.index.json")) == (version(2), version(1))


def test_a_whole_save_inside_another_neither_leaks_nor_takes_its_shards(bucket):
    inner = []

    def interrupt(moved, total):
        if moved == total and not inner:
            inner.append(bucket.save(2, shard_bytes=8))
            assert bucket.load() == version(2)

    bucket.save(1, shard_bytes=8)
    bucket.save(3, shard_bytes=8, progress=interrupt)
    assert inner
    assert bucket.load() == version(3)
    assert not bucket.strays()


def test_a_save_removes_the_shards_of_one_that_lost_a_race(bucket):
    tag = "9f2c41d07be5"
    lost, running = (f"model-00001-of-00001-{each}.safetensors" for each in (tag, "0" * 12))
    for name in (lost, running):
        bucket.put(name, encode(version(1)))
    bucket.put(f".headrace-published-model-{tag}", json.dumps({"weight_map": {"a": lost}}).encode())
    bucket.save(2)
    assert bucket.strays() == {running}


def test_saves_that_finish_together_leave_a_whole_checkpoint_and_no_lasting_leak(bucket):
    together = threading.Barrier(2, timeout=60)

    def save(number):
        waited = []

        def wait(moved, total):
            if moved == total and not waited:
                waited.append(together.wait())

        bucket.save(number, shard_bytes=16, progress=wait)

    with ThreadPoolExecutor(2) as pool:
        for first in range(0, 10, 2):
            list(pool.map(save, (first, first + 1)))
            assert bucket.load() in (version(first), version(first + 1))
    bucket.save(10)
    assert len(bucket.contents()) == 2
