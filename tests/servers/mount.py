"""A folder mounted by rclone, which with its defaults behaves as a mounted bucket does."""

import os
import shutil
import subprocess

from .programs import Program, find_program


class CannotMount(Exception):
    """The machine does not allow it, so tests skip even in CI."""


class Mount:
    """`path` shows the folder `store`."""

    def __init__(self, folder, *flags):
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            raise CannotMount("/dev/fuse cannot be used here")
        rclone = find_program("rclone")
        self.path, self.store = folder / "mount", folder / "store"
        self.path.mkdir()
        self.store.mkdir()
        command = [rclone, "mount", "-vv", "--config", os.devnull, *flags, self.store, self.path]
        variables = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self._program = Program(command, folder / "log", variables)
        try:
            self._program.wait_until(self.path.is_mount)
        except RuntimeError as error:
            raise CannotMount(f"rclone cannot mount here: {error}") from error

    def requests(self):
        """How often rclone has begun to read from its store. For a bucket, each is a GET."""
        return self._program.output().count("ChunkedReader.openRange")

    def stored(self):
        files = (path for path in self.store.rglob("*") if path.is_file())
        return {str(path.relative_to(self.store)): path.read_bytes() for path in files}

    def close(self):
        helper = shutil.which("fusermount3") or shutil.which("fusermount")
        command = [helper, "-uz"] if helper else ["umount", "-l"]
        try:
            subprocess.run([*command, self.path], check=True, timeout=60)
        finally:
            self._program.stop()
