"""A descriptor beside the engine's own, whose flags callers may change."""

import os

# A Python that was built against an old C library lacks it.
_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)
_UNUSED = [bytearray(1)]
# A miss starts the read on the calling thread, which costs more than a few hits save.
_SKIPS_AFTER_MISS = 64


class Descriptor:
    """`number` is -1 once it is closed, which dropping it does too."""

    number = -1
    _can_ask = _NO_WAIT != 0
    _skips = 0
    # The module's names may be gone when the last one is dropped.
    _close = staticmethod(os.close)

    def __init__(self, path: str, flags: int) -> None:
        self.number = os.open(path, flags)

    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            self._close(number)

    __del__ = close

    def is_cached(self, offset: int) -> bool:
        """True only if the file has this byte, and the kernel gives it without waiting."""
        if self._skips > 0:
            self._skips -= 1
            return False
        try:
            return self._can_ask and os.preadv(self.number, _UNUSED, offset, _NO_WAIT) == 1
        except BlockingIOError:
            self._skips = _SKIPS_AFTER_MISS
            return False
        except OSError:
            self._can_ask = False
            return False
