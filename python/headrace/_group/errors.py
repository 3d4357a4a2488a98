"""One rank's exception, as the others raise it."""

import json

# They keep their type, so that all ranks take the same `except` clause.
_KEPT_TYPES: tuple[type[Exception], ...] = (OSError, EOFError, MemoryError, TypeError, ValueError)
# A message that lists very many names must still fit the group's store.
_LONGEST_MESSAGE = 10_000


def packed(error: BaseException, rank: int) -> str:
    kind = next((each.__name__ for each in _KEPT_TYPES if isinstance(error, each)), None)
    cause = f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE]
    code = error.errno if isinstance(error, OSError) else None
    return json.dumps([kind, code, f"the load failed on rank {rank} of the group: {cause}"])


def unpacked(text: bytes) -> Exception:
    kind, code, message = json.loads(text)
    if code is not None:
        return OSError(code, message)
    return next((each for each in _KEPT_TYPES if each.__name__ == kind), RuntimeError)(message)
