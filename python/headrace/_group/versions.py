"""Making sure that the ranks have opened one version of a checkpoint, whose bytes they mix."""

import errno
import hashlib
import json
import re
import socket
from collections.abc import Sequence
from typing import Any

from headrace import _core

_COMMIT_IN_NAME = re.compile(r"hf://.*@[0-9a-f]{40}/")


def version_of(checkpoint: _core.Checkpoint, plan: _core.LoadPlan) -> dict[str, Any]:
    """A value for JSON, which tells apart the versions that sizes, times and ETags do."""
    files, places = [], []
    for name, size, tag, identity in plan.file_versions():
        # The Hub's file is one at a commit, whether a rank takes it from the cache or the server.
        if _COMMIT_IN_NAME.match(name):
            mark, identity = name, None
        else:
            mark = tag if identity else f"{name} {tag}"
        files.append([name, size, mark])
        places.append(identity)
    *_, tensors = checkpoint.info()
    return {
        "files": files,
        "places": places,
        "host": socket.gethostname(),
        "tensors": hashlib.sha256(json.dumps(tensors).encode()).hexdigest(),
    }


def require_same(versions: Sequence[dict[str, Any]]) -> None:
    first = versions[0]
    inodes: dict[tuple[str, int, int], tuple[int, int]] = {}
    for rank, version in enumerate(versions):
        if len(version["files"]) != len(first["files"]) or version["tensors"] != first["tensors"]:
            raise _differing(0, rank, "their files or tensors differ")
        for index, (name, *marks) in enumerate(version["files"]):
            if marks != first["files"][index][1:]:
                raise _differing(0, rank, f"{name!r} has another size, modification time or ETag")
            # Two files can have one size and time. Where inodes can be compared, they tell.
            if place := version["places"][index]:
                device, inode = place
                other, known = inodes.setdefault((version["host"], index, device), (rank, inode))
                if known != inode:
                    raise _differing(other, rank, f"{name!r} is another file")


def _differing(one: int, other: int, cause: str) -> OSError:
    return OSError(
        errno.ESTALE,
        f"ranks {one} and {other} of the group do not see the same version of the checkpoint: "
        f"{cause}. Ranks that have separate copies need separate groups",
    )
