"""A Zarr value is stored for good, and read as one version."""

import os
import shutil

import pytest

pytest.importorskip("zarr")
from zarr.buffer import cpu

from headrace.zarr import Store


@pytest.fixture
def synced(monkeypatch):
    """The folders that the store syncs itself. The value's own is synced when that is published."""
    folders, fsync = set(), os.fsync

    def record(descriptor):
        folders.add(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    return folders


def test_the_folders_of_a_value_are_synced_whoever_made_them(tmp_path, synced):
    root = tmp_path.resolve() / "new" / "store"
    store, value = Store(root), cpu.Buffer.from_bytes(b"x")
    store.set_sync("c/0/0", value)
    assert synced >= set(map(str, [root / "c", root, root.parent, root.parent.parent]))

    synced.clear()
    store.set_sync("c/0/1", value)
    assert not synced
    (root / "c" / "1").mkdir()
    store.set_sync("c/1/0", value)
    assert synced == {str(root / "c")}

    synced.clear()
    shutil.rmtree(root / "c")
    store.set_sync("c/0/0", value)
    assert synced == {str(root / "c"), str(root)}


@pytest.mark.parametrize("in_place", [True, False])
def test_a_value_that_changes_during_a_read_raises_unless_it_is_replaced(tmp_path, in_place):
    (tmp_path / "key").write_bytes(b"old")
    os.utime(tmp_path / "key", (1, 1))

    class Meddling(cpu.Buffer):
        @classmethod
        def from_array_like(cls, array):
            if not in_place:
                (tmp_path / "key").unlink()
            (tmp_path / "key").write_bytes(b"new")
            return cls(array)

    prototype = cpu.buffer_prototype._replace(buffer=Meddling)
    if in_place:
        with pytest.raises(OSError, match="changed"):
            Store(tmp_path).get_sync("key", prototype=prototype)
    else:
        assert Store(tmp_path).get_sync("key", prototype=prototype).to_bytes() == b"old"
