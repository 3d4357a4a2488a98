"""Saving and loading distributed checkpoints in one process. Importing this needs torch."""

import contextlib
import errno
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp

import headrace as hr

ALONE = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing")


class Interrupting(dcp.DefaultSavePlanner):
    """Calls a function when the first item is about to be written."""

    def __init__(self, function):
        super().__init__()
        self.calls = [function]

    def resolve_data(self, item):
        while self.calls:
            self.calls.pop()()
        return super().resolve_data(item)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "the disk is full")


def save(state, location, planner=None, **options):
    writer = hr.torch.CheckpointWriter(location, **options)
    return dcp.save(state, storage_writer=writer, planner=planner)


def load(state, location, planner=None, **options):
    dcp.load(state, storage_reader=hr.torch.CheckpointReader(location, **options), planner=planner)
    return state


def version(number, device="cpu"):
    """A state of which every part tells its number."""
    tensors = {name: torch.full((300, 7), float(number), device=device) for name in "abc"}
    return {**tensors, "notes": {"step": number, "history": [number]}}


def version_at(location, **options):
    """The number of the checkpoint there, which must be whole."""
    state = load(version(-1), location, **options)
    number = state["notes"]["step"]
    assert state["notes"]["history"] == [number]
    assert all(state[name].eq(number).all() for name in "abc")
    return number


@contextlib.contextmanager
def fails_with(kind, *texts):
    """torch wraps what a reader or a writer raises."""
    with pytest.raises(dcp.CheckpointException) as caught:
        yield
    error = caught.value
    while isinstance(error, dcp.CheckpointException):
        error, _ = next(iter(error.failures.values()))
    assert isinstance(error, kind), caught.value
    for text in texts:
        assert str(text) in str(error)
        assert str(text) in str(caught.value)


@contextlib.contextmanager
def edited_metadata(folder):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    yield metadata
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def place_of(metadata, name):
    return next(place for index, place in metadata.storage_data.items() if index.fqn == name)
