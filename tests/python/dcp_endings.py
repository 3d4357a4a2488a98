"""Processes that are killed, or that exit, during a save. They are forked, which is quick."""

import itertools
import os
import shutil
import signal
import sys
import time

import torch.distributed.checkpoint as dcp

import headrace as hr
from dcp_samples import Interrupting, fill_the_disk, save, version, version_at


def status_of(work, *arguments):
    if (child := os.fork()) == 0:
        work(*arguments)
        sys.exit()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def save_until_killed(folder, changes):
    seen = set()

    def look(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("headrace."):
            return None
        seen.add(frozenset((entry.name, entry.inode()) for entry in os.scandir(folder)))
        if len(seen) > changes:
            os.kill(os.getpid(), signal.SIGKILL)
        return look

    sys.settrace(look)
    save(version(2), folder)
    os._exit(0)


def kill_after_each_change(root):
    """The old checkpoint is torch's, and lies beside the remains of another killed save."""
    old = root / "old"
    dcp.save(version(1), checkpoint_id=old)
    for name in ("notes.txt", "__5_0-0123456789abcdef.distcp", f".headrace-dcp-all-{'0' * 16}"):
        (old / name).touch()
    numbers = []
    for changes in itertools.count(1):
        folder = shutil.copytree(old, root / f"killed-{changes}")
        if (status := status_of(save_until_killed, folder, changes)) == 0:
            break
        assert status == -signal.SIGKILL
        numbers.append(version_at(folder))
        save(version(3), folder)
        assert version_at(folder) == 3
        assert sorted(name[:6] for name in os.listdir(folder)) == [".metad", "__0_0-", "notes."]
    assert numbers == sorted(numbers)
    assert min(numbers.count(1), numbers.count(2)) >= 3, numbers


def save_and_exit(folder, meanwhile):
    writer = hr.torch.CheckpointWriter(folder)
    dcp.async_save(version(1), storage_writer=writer, planner=Interrupting(meanwhile))


def main(root):
    kill_after_each_change(root)
    assert status_of(save_and_exit, root / "late", lambda: time.sleep(0.5)) == 0
    assert version_at(root / "late") == 1
    assert status_of(save_and_exit, root / "failed", fill_the_disk) == 1
