"""The configurations and indexes that transformers has read, some time before it wants weights."""

import errno
from collections.abc import Callable
from pathlib import Path


class Descriptions:
    def __init__(self, read_again: Callable[[str], bytes]) -> None:
        """`read_again` gives what is stored now in the place that a path stands for."""
        self._read_again = read_again
        self._contents: dict[str, bytes] = {}

    def remember(self, path: str) -> None:
        if path not in self._contents:
            self._contents[path] = Path(path).read_bytes()

    def require_unchanged(self) -> None:
        """Call it once the weights are open. A save that repeats a file's content does no harm."""
        while self._contents:
            path, content = self._contents.popitem()
            if self._read_again(path) != content:
                raise OSError(
                    errno.ESTALE,
                    f"cannot load the model: '{path}' changed during the load, "
                    "so the weights may be those of another version",
                )
