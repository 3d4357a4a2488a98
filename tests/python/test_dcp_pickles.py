"""The allow-list of a distributed checkpoint's metadata and non-tensor items."""

import argparse
import collections
import dataclasses
import datetime
import io
import os
import pickle
import random
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.distributed.checkpoint as dcp

import headrace as hr
from dcp_samples import ALONE, edited_metadata, fails_with, load, save, version, version_at

pytestmark = ALONE


@dataclasses.dataclass
class Settings:
    rate: float

    class Nested:
        pass


class Call:
    """Unpickles as a call."""

    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


class Verbatim(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        return io.BytesIO(value)


class Raw(dcp.DefaultLoadPlanner):
    def load_bytes(self, item, value):
        self.original_state_dict[item.dest_index.fqn] = value.read()


def saved_by_torch(value, **options):
    data = io.BytesIO()
    torch.save(value, data, **options)
    return data.getvalue()


def test_what_training_states_hold_is_allowed(tmp_path):
    values = {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "generator": [np.random.default_rng(1).bit_generator.state["state"]["state"]],
        "numbers": (np.float32(1.5), np.array(["a", "bc"]), np.ones((2, 2), bool).T, 1 << 3000),
        "arguments": argparse.Namespace(folder=Path("/data"), began=datetime.datetime(2020, 1, 2)),
        "containers": (collections.defaultdict(int, a=1), collections.deque([1], 5), range(3)),
        "version": torch.__version__,
        "torch": (torch.ones(2), torch.bfloat16, torch.device("cpu"), torch.Size([2]), b"", {1}),
    }
    dcp.save(values, checkpoint_id=tmp_path)  # The metadata then holds a path.
    assert repr(load(dict.fromkeys(values), tmp_path)) == repr(values)


def test_random_generators_go_on_where_they_were(tmp_path):
    kinds = np.random.PCG64DXSM, np.random.Philox, np.random.SFC64
    generators = [random.Random(1), np.random.RandomState(2), np.random.default_rng(3)]
    generators += [np.random.Generator(kind(4)) for kind in kinds]
    own = torch.Generator().manual_seed(5)
    save({"generators": generators, "torch": own}, tmp_path)
    state = load({"generators": None, "torch": None}, tmp_path)
    assert [each.random() for each in state["generators"]] == [each.random() for each in generators]
    assert state["torch"].get_state().equal(own.get_state())


def test_optimizers_and_schedulers_are_allowed(tmp_path):
    def state(steps):
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.AdamW([weight])
        kinds = torch.optim.lr_scheduler
        parts = [kinds.LambdaLR(optimizer, lambda _: 1), kinds.MultiStepLR(optimizer, [2])]
        schedulers = [
            kinds.SequentialLR(optimizer, parts, [1]),
            kinds.OneCycleLR(optimizer, 1, total_steps=9),
            kinds.CyclicLR(optimizer, 0.1, 1),
            kinds.CosineAnnealingWarmRestarts(optimizer, 3),
        ]
        for _ in range(steps):
            weight.grad = torch.ones(2)
            for each in (optimizer, *schedulers):
                each.step()
        everything = [optimizer, *schedulers, kinds.ReduceLROnPlateau(optimizer)]
        return {str(n): each.state_dict() for n, each in enumerate(everything)}

    save(state(3), tmp_path)
    theirs = state(1)
    dcp.load(theirs, checkpoint_id=tmp_path)
    assert repr(load(state(1), tmp_path)) == repr(theirs) != repr(state(1))


def test_users_add_to_the_list(tmp_path):
    save({"settings": Settings(0.5)}, tmp_path)
    name = f"{__name__}.Settings"
    with fails_with(ValueError, tmp_path, ".distcp", "'settings'", name, "allow=["):
        load({"settings": None}, tmp_path)
    with edited_metadata(tmp_path) as metadata:
        metadata.extra = Settings(1)
    with fails_with(ValueError, tmp_path / ".metadata", name, "allow=["):
        load({"settings": None}, tmp_path)
    for allowed in (Settings, name):
        assert load({"settings": None}, tmp_path, allow=[allowed])["settings"] == Settings(0.5)
    with torch.serialization.safe_globals([Settings]):
        assert load({"settings": None}, tmp_path)["settings"] == Settings(0.5)
    with pytest.raises(TypeError, match="allow must be a list"):
        hr.torch.CheckpointReader(tmp_path, allow=name)


def test_a_nested_class_can_be_allowed(tmp_path):
    save({"nested": Settings.Nested()}, tmp_path)
    with fails_with(ValueError, "allow=['builtins.getattr']"):
        load({"nested": None}, tmp_path, allow=[Settings])
    state = load({"nested": None}, tmp_path, allow=[Settings, getattr])
    assert isinstance(state["nested"], Settings.Nested)


def test_a_refused_name_never_runs(tmp_path):
    mark, folder = tmp_path / "ran", tmp_path / "checkpoint"
    call = Call(os.mkdir, str(mark))
    tar, script = io.BytesIO(), io.BytesIO(saved_by_torch(1))
    with tarfile.open(fileobj=tar, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("pickle"))
    with zipfile.ZipFile(script, "a") as archive:
        archive.writestr("archive/constants.pkl", b"")
    subclass = torch._tensor._rebuild_from_type_v2
    items = [
        (saved_by_torch(call), "posix.mkdir"),
        (saved_by_torch([torch.ones(1), call], pickle_protocol=4), "posix.mkdir"),
        (saved_by_torch(call, _use_new_zipfile_serialization=False), "posix.mkdir"),
        (pickle.dumps(call), "posix.mkdir"),
        (pickle.dumps(call, 0), "posix.mkdir"),
        (tar.getvalue(), "tar archive"),
        (script.getvalue(), "TorchScript"),
        (saved_by_torch(1)[:300], "damaged archive"),
        (saved_by_torch(Call(getattr, Path(mark), "mkdir")), "builtins.getattr"),
        (saved_by_torch(np.array([None])), "allow=['numpy.dtype']"),
        (saved_by_torch(Call(np.ndarray, (1,), "O")), "calls numpy.ndarray"),
        (saved_by_torch(Call(subclass, np.ndarray, torch.Tensor, (1,), {})), "not for that"),
        (b"cargparse\nNamespace\nN}Va\nNs\x86b.", "attributes of a class"),
        (b"Nr\xff\xff\xff\x7f.", "numbers more objects"),
        (b"Nr\xff\xff\xff\x7f" + pickle.dumps(call), "numbers more objects"),
        (b"Nr\xff\xff\xff\x7fj\xff\xff\xff\x7f" + pickle.dumps(call), "numbers more objects"),
        (b"N.cabsent\nFloatStorage\n" + pickle.dumps(call), "absent.FloatStorage"),
    ]
    save({str(n): data for n, (data, _) in enumerate(items)}, folder, Verbatim())
    for n, (_, cause) in enumerate(items):
        for planner in (None, Raw()):
            with fails_with(ValueError, ".distcp", f"item '{n}'", cause):
                load({str(n): None}, folder, planner)

    for value, cause in [(call, "posix.mkdir"), (Call(getattr, mark, "mkdir"), "getattr")]:
        (folder / ".metadata").write_bytes(pickle.dumps(value))
        with fails_with(ValueError, folder / ".metadata", cause):
            load({"0": None}, folder)
    assert not mark.exists()
    assert not hasattr(argparse.Namespace, "a")


def test_damaged_metadata_does_not_fall_back_to_a_ranks(tmp_path):
    save(version(1), tmp_path)
    (tmp_path / ".metadata").rename(tmp_path / "__0.metadata")
    assert version_at(tmp_path) == 1
    (tmp_path / ".metadata").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with fails_with(ValueError, tmp_path / ".metadata", "not a whole pickle"):
        version_at(tmp_path)


def test_metadata_with_any_bytes_changed_is_read_or_refused(tmp_path):
    save(version(1), tmp_path)
    path, reader = tmp_path / ".metadata", hr.torch.CheckpointReader(tmp_path)
    whole, rng, refusals = path.read_bytes(), random.Random(0), []
    for _ in range(200):
        data = bytearray(whole[: rng.choice([None, None, rng.randrange(1, len(whole))])])
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), ord("r")])
        path.write_bytes(data)
        try:
            assert isinstance(reader.read_metadata(), dcp.Metadata)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 150
    assert all(text.startswith(str(path)) for text in refusals)


def test_bytes_that_only_begin_like_a_pickle_reach_the_planner(tmp_path):
    texts = [b"rank,step\n0,1\n", b"count,x\n1,2\n", b"config:\n  a: 1\n", b"cat\ndog\n"]
    items = [b"", bytes(1024), b"PAR1\nrest", b"J1234Qrest", b"Mirror x", b"K1rrrrr\xff", *texts]
    state = {str(n): data for n, data in enumerate(items)}
    save(state, tmp_path, Verbatim())
    assert load(dict.fromkeys(state), tmp_path, Raw()) == state
