"""The one collective that a load needs, on whatever backends the caller's group has."""

import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

_CPU = torch.device("cpu")
# A wait sleeps for this share of what it has lasted, so it costs little and ends little late.
_SLEEP_SHARE = 1 / 16
_SHORTEST_SLEEP, _LONGEST_SLEEP = 50e-6, 0.02


def poll(is_over: Callable[[], object]) -> None:
    """torch's own waits cannot be ended by Ctrl-C, nor by the news that a rank has died."""
    start = time.monotonic()
    while not is_over():
        share = (time.monotonic() - start) * _SLEEP_SHARE
        time.sleep(min(max(share, _SHORTEST_SLEEP), _LONGEST_SLEEP))


def drain(device: torch.device) -> None:
    """Waits for what is queued on torch's current stream, if the device has streams."""
    if device.type == "cuda":
        poll(torch.cuda.current_stream(device).query)


def empty(nbytes: int, device: torch.device) -> torch.Tensor:
    # gloo's threads are never in inference mode, and so may not fill a tensor that was made in it.
    with torch.inference_mode(False):
        return torch.empty(nbytes, dtype=torch.uint8, device=device)


class Collectives:
    def __init__(self, group: Any) -> None:
        if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
            raise ValueError("this rank is not in the group, so it must not make the call")
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"group must be a torch.distributed process group, not {type(group).__name__}"
            )
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        self._backends = {each.type: group._get_backend(each) for each in group._device_types}
        self.timeout_seconds: float = max(
            backend.options._timeout.total_seconds() for backend in self._backends.values()
        )
        self._uncounted = 0

    def device(self, prefer_gpu: bool = False) -> torch.device:
        """Where the collective's memory must be. gloo would take a GPU's through the host."""
        has_gpu = "cuda" in self._backends and self._backends["cuda"].name() != "gloo"
        if has_gpu and (prefer_gpu or "cpu" not in self._backends):
            return self.group.bound_device_id or torch.device("cuda", torch.cuda.current_device())
        return _CPU

    def count(self) -> int:
        """Grows with each collective that this rank starts on the group, the caller's included."""
        numbers: list[int] = [b._get_sequence_number_for_group() for b in self._backends.values()]
        return sum(numbers) - self._uncounted

    def restart_count(self) -> None:
        self._uncounted += self.count()

    def start_gathering(self, everyones: torch.Tensor, own: torch.Tensor) -> Any:
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        return gather(everyones, own, group=self.group, async_op=True)
