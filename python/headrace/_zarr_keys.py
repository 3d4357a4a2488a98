"""Finding and removing the keys of a Zarr store, in a folder or on a server. The calls block."""

import errno
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from headrace import _core

MISSING = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
"""The ways in which a name is not a key."""

_UNPUBLISHED = ".headrace-????????????????.tmp"
_DELETIONS_AT_ONCE = 32
_MOST_FOLDERS_REMEMBERED = 1 << 16
_CANNOT_BE_SYNCED = (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def checked_key(key: str) -> str:
    """Judges the name alone: a link that someone has put into the store is followed."""
    if "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
        raise ValueError(
            f"{key!r} is no key inside the store: that is names between single slashes, "
            "none of them '.' or '..'"
        )
    return key


def checked_folder(prefix: str) -> str:
    """The prefix with a slash at its end, or nothing for the root."""
    return checked_key(prefix.removesuffix("/")) + "/" if prefix else ""


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_BE_SYNCED:
            raise OSError(error.errno, error.strerror, str(folder)) from None


class LocalKeys:
    def __init__(self, root: _core.Location) -> None:
        self._root = Path(root.name)
        self._durable: set[Path] = set()  # Folders whose names, and whose parents', are stored.

    def prepare(self, key: str) -> None:
        """Makes the key's folders durably. One that is there may be another writer's, unsynced."""
        folder = (self._root / key).parent
        if not folder.is_dir():
            # Those that someone has removed have to be synced again.
            self._durable.difference_update(
                [f for f in (folder, *folder.parents) if not f.is_dir()]
            )
            folder.mkdir(parents=True, exist_ok=True)
        synced = []
        while folder not in self._durable and not os.path.ismount(folder):
            _sync_folder(folder.parent)
            synced.append(folder)
            folder = folder.parent
        if len(self._durable) > _MOST_FOLDERS_REMEMBERED:
            self._durable.clear()
        self._durable.update(synced)

    def exists(self, key: str) -> bool:
        return (self._root / key).is_file()

    def names(self, folder: str) -> list[str]:
        return [entry.name for entry in self._entries(folder)]

    def pages(self, folder: str) -> Iterator[list[str]]:
        """The keys below `folder`, some at a time. Links to folders are not entered."""
        waiting = [folder]
        while waiting:
            folder = waiting.pop()
            entries = self._entries(folder)
            waiting += [f"{folder}{e.name}/" for e in entries if e.is_dir(follow_symlinks=False)]
            if keys := [folder + entry.name for entry in entries if entry.is_file()]:
                yield keys

    def remove(self, key: str) -> None:
        with suppress(*MISSING):
            (self._root / key).unlink()

    def remove_folder(self, folder: str) -> None:
        """The root itself stays, as it may be a link or a mount point."""
        path = self._root / folder
        if not folder:
            for name in self.names(""):
                self.remove(name)
                self.remove_folder(name)
        elif path.is_dir() and path.is_symlink():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._root / folder) as entries:
                return [entry for entry in entries if not fnmatchcase(entry.name, _UNPUBLISHED)]
        except MISSING:
            return []


class RemoteKeys:
    def __init__(self, root: _core.Location) -> None:
        self._root = root

    def prepare(self, key: str) -> None:
        """A server has no folders to make."""

    def exists(self, key: str) -> bool:
        return self._root.child(key).exists()

    def names(self, folder: str) -> list[str]:
        # An object and a folder may have the same name.
        return list(dict.fromkeys(self._list(folder, recursive=False)))

    def pages(self, folder: str) -> Iterator[list[str]]:
        yield [folder + name for name in self._list(folder, recursive=True)]

    def remove(self, key: str) -> None:
        self._root.child(key).remove()

    def remove_folder(self, folder: str) -> None:
        with ThreadPoolExecutor(_DELETIONS_AT_ONCE) as pool:
            for keys in self.pages(folder):
                list(pool.map(self.remove, keys))

    def _list(self, folder: str, recursive: bool) -> list[str]:
        location = self._root.child(folder.removesuffix("/")) if folder else self._root
        return [entry[0] for entry in location.list(recursive)]
