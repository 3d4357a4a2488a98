"""Replacing a distributed checkpoint, and saving one in the background."""

import collections
import errno
import itertools
import os
import shutil
import sys
import threading
import weakref

import pytest

pytest.importorskip("torch")

import torch.distributed.checkpoint as dcp

import headrace as hr
from dcp_samples import ALONE, fails_with, load, save, version, version_at
from headrace.torch import _dcp_folder
from test_store_contract import make_store

pytestmark = ALONE

LONG = 100


class Interrupting(dcp.DefaultSavePlanner):
    """Calls a function when the first item is about to be written."""

    def __init__(self, function):
        super().__init__()
        self.calls = [function]

    def resolve_data(self, item):
        while self.calls:
            self.calls.pop()()
        return super().resolve_data(item)


def test_a_save_that_is_killed_at_any_line_leaves_a_whole_checkpoint(tmp_path):
    dcp.save(version(1), checkpoint_id=tmp_path / "old")
    (tmp_path / "old" / "notes.txt").write_text("mine")
    (tmp_path / "old" / "__5_0-0123456789abcdef.distcp").write_text("of a killed save")
    seen = []

    def look(frame, event, argument):
        """A kill leaves what the folder holds at that moment, as nothing more runs."""
        if not frame.f_globals.get("__name__", "").startswith("headrace."):
            return None
        state = {(entry.name, entry.inode()) for entry in os.scandir(tmp_path / "old")}
        if state not in seen:
            seen.append(state)
            shutil.copytree(tmp_path / "old", tmp_path / f"killed-{len(seen):02}")
        return look

    earlier = sys.gettrace()
    sys.settrace(look)
    try:
        save(version(2), tmp_path / "old")
    finally:
        sys.settrace(earlier)
    folders = sorted(tmp_path.glob("killed-*"))
    numbers = [version_at(folder) for folder in folders]
    assert numbers == sorted(numbers)
    assert min(numbers.count(1), numbers.count(2)) >= 4
    for folder in folders:
        save(version(3), folder)
        assert version_at(folder) == 3
        assert sorted(name[:6] for name in os.listdir(folder)) == [".metad", "__0_0-", "notes."]


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_of_two_jobs_the_later_one_stops_the_earlier(kind, request):
    store = make_store(kind, request)

    def other_job():
        thread = threading.Thread(target=save, args=(version(2), store.root))
        thread.start()
        thread.join(LONG)

    with fails_with(OSError, f"[Errno {errno.EBUSY}]", "a later save"):
        save(version(1), store.root, Interrupting(other_job))
    assert version_at(store.root) == 2
    assert len(store.names()) == 2


def test_a_load_that_a_save_overtakes_raises(tmp_path):
    class Overtaken(dcp.DefaultLoadPlanner):
        def finish_plan(self, plan):
            save(version(2), tmp_path)
            return plan

    save(version(1), tmp_path)
    with fails_with(FileNotFoundError, "a save has since replaced it"):
        load(version(0), tmp_path, Overtaken())


def test_a_load_stays_in_the_folder_that_a_link_led_to(tmp_path):
    class Relinking(dcp.DefaultLoadPlanner):
        def finish_plan(self, plan):
            (tmp_path / "latest").unlink()
            (tmp_path / "latest").symlink_to("2")
            return plan

    for number in (1, 2):
        dcp.save(version(number), checkpoint_id=tmp_path / str(number))
    (tmp_path / "latest").symlink_to("1")
    assert version_at(tmp_path / "latest", planner=Relinking()) == 1


def test_a_save_over_links_leaves_their_targets(tmp_path):
    save(version(1), tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "links", copy_function=os.symlink)
    save(version(2), tmp_path / "links")
    assert (version_at(tmp_path / "first"), version_at(tmp_path / "links")) == (1, 2)


def test_only_abandoned_hidden_files_go(tmp_path):
    recent, abandoned = (tmp_path / f".headrace-{digit * 16}.tmp" for digit in "01")
    recent.touch()
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    save(version(1), tmp_path)
    assert (recent.exists(), abandoned.exists()) == (True, False)


def test_a_folder_that_may_not_be_listed_is_tidied_by_its_metadata(tmp_path, monkeypatch):
    def forbidden(_):
        raise PermissionError

    monkeypatch.setattr(_dcp_folder._core.Location, "list", forbidden)
    for number in (1, 2):
        save(version(number), tmp_path)
    assert (version_at(tmp_path), len(os.listdir(tmp_path))) == (2, 2)


def test_saves_with_and_without_collectives_never_hide_each_other(tmp_path):
    writer = hr.torch.CheckpointWriter(tmp_path)
    for number in (1, 2):
        dcp.save(version(number), storage_writer=writer, use_collectives=False)
        assert (version_at(tmp_path), len(os.listdir(tmp_path))) == (number, 2)
    dcp.save(version(3), storage_writer=writer)
    with pytest.raises(FileExistsError, match="use_collectives=False"):
        dcp.save(version(4), storage_writer=writer, use_collectives=False)
    assert (version_at(tmp_path), len(os.listdir(tmp_path))) == (3, 2)


@pytest.mark.parametrize("snapshot", ["host", "device"])
def test_the_checkpoint_is_the_state_as_of_the_call(tmp_path, placed, snapshot):
    state = version(1, placed[1])
    state["inside"] = (state["a"][:2], collections.deque([state["b"]]))
    state["counts"] = collections.defaultdict(lambda: 0, seen=1)
    changed = threading.Event()
    saving = dcp.async_save(
        state,
        storage_writer=hr.torch.CheckpointWriter(tmp_path, snapshot=snapshot),
        planner=Interrupting(lambda: changed.wait(LONG)),
    )
    for name in "abc":
        state[name].add_(1)
    state["notes"]["history"].append(2)
    state["notes"]["step"] = state["counts"]["seen"] = 2
    changed.set()
    assert isinstance(saving.result(LONG), dcp.Metadata)
    assert version_at(tmp_path) == 1
    rest = load({"inside": None, "counts": {"seen": 0}}, tmp_path)
    assert rest["counts"] == {"seen": 1}
    assert rest["inside"][0].eq(1).all()
    assert rest["inside"][1][0].eq(1).all()


def test_overlapping_saves_are_published_in_order(tmp_path):
    seen = []

    def slowly():
        threading.Event().wait(0.1)
        seen.append(version_at(tmp_path))

    save(version(0), tmp_path)
    writers = itertools.cycle([hr.torch.CheckpointWriter(tmp_path) for _ in range(2)])
    futures = [
        dcp.async_save(version(n), storage_writer=next(writers), planner=Interrupting(slowly))
        for n in (1, 2, 3)
    ]
    save(version(4), tmp_path)
    assert [future.exception(0) for future in futures] == [None] * 3
    assert (seen, version_at(tmp_path)) == ([0, 1, 2], 4)


def test_a_kept_planner_does_not_keep_the_snapshot(tmp_path):
    writer, staged = hr.torch.CheckpointWriter(tmp_path), []
    planner = Interrupting(
        lambda: staged.append(weakref.ref(planner.state_dict["a"].untyped_storage()))
    )
    saving = dcp.async_save(version(1), storage_writer=writer, planner=planner)
    writer.close()
    assert (saving.exception(0), staged[0]()) == (None, None)


def test_a_failed_save_warns_and_leaves_the_old_checkpoint(tmp_path):
    def fail():
        raise OSError(errno.ENOSPC, "the disk is full")

    def save_and_wait():
        saving = dcp.async_save(version(2), storage_writer=writer, planner=Interrupting(fail))
        writer.close()
        return saving

    writer = hr.torch.CheckpointWriter(tmp_path)
    save(version(1), tmp_path)
    with pytest.warns(RuntimeWarning, match="(?s)async_save failed.*the disk is full"):
        saving = save_and_wait()
    with fails_with(OSError, "the disk is full"):
        saving.result()
    assert version_at(tmp_path) == 1
    dcp.async_save(version(3), storage_writer=writer).result(LONG)
    assert (version_at(tmp_path), len(os.listdir(tmp_path))) == (3, 2)


def test_the_import_is_lazy_and_a_normal_exit_waits_for_the_save(python, tmp_path):
    python(
        """
        import sys, threading, warnings
        import headrace as hr

        assert "CheckpointReader" in dir(hr.torch)
        assert "torch.distributed.checkpoint" not in sys.modules
        import torch.distributed.checkpoint as dcp
        from dcp_samples import version

        class Late(dcp.DefaultSavePlanner):
            def create_local_plan(self):
                threading.Event().wait(0.5)
                return super().create_local_plan()

        warnings.filterwarnings("ignore", "torch.distributed is")
        writer = hr.torch.CheckpointWriter(sys.argv[1])
        dcp.async_save(version(1), storage_writer=writer, planner=Late())
        """,
        tmp_path,
        timeout=110,
    )
    assert version_at(tmp_path) == 1
