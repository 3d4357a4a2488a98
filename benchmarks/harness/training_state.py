"""The state of a language model and its AdamW optimizer, with seeded random values in it."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.harness.checkpoint import DEVICE, load_torch
from benchmarks.harness.options import Options
from benchmarks.harness.results import InvalidRun

# GPT-2 medium. In float32 and with both moments, that is 4.26 GB in 1,168 tensors.
_LAYERS, _VOCABULARY, _POSITIONS, _HIDDEN = 24, 50257, 1024, 1024
_MATRICES = {"attn.qkv": (3, 1), "attn.out": (1, 1), "mlp.up": (4, 1), "mlp.down": (1, 4)}
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class TrainingState:
    shapes: dict[str, tuple[int, ...]]
    device: str = DEVICE

    @classmethod
    def of(cls, options: Options, device: str = DEVICE) -> "TrainingState":
        shapes: dict[str, tuple[int, ...]] = {
            "tokens.weight": (options.count(_VOCABULARY), _HIDDEN),
            "positions.weight": (_POSITIONS, _HIDDEN),
        }
        norms = ["norm"]
        for layer in range(options.count(_LAYERS)):
            norms += [f"{layer}.attn.norm", f"{layer}.mlp.norm"]
            for part, (rows, columns) in _MATRICES.items():
                shapes[f"{layer}.{part}.weight"] = (rows * _HIDDEN, columns * _HIDDEN)
                shapes[f"{layer}.{part}.bias"] = (rows * _HIDDEN,)
        shapes |= {f"{norm}.{part}": (_HIDDEN,) for norm in norms for part in ("weight", "bias")}
        return cls(shapes, device)

    @property
    def nbytes(self) -> int:
        size = load_torch().Size
        return sum(12 * int(size(shape).numel()) + 4 for shape in self.shapes.values())

    @property
    def title(self) -> str:
        return f"{self.nbytes / 1e9:.2f} GB of model and AdamW in {4 * len(self.shapes)} tensors"

    def make(self) -> dict[str, Any]:
        """As `state_dict()` gives them: the counts of steps are on the host."""
        torch = load_torch()
        moments = {
            name: {"step": torch.tensor(7.0)} | {key: self._values(name, key) for key in _MOMENTS}
            for name in self.shapes
        }
        groups = [{"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "params": list(self.shapes)}]
        model = {name: self._values(name, "model") for name in self.shapes}
        return {"model": model, "optimizer": {"state": moments, "param_groups": groups}}

    def tensors(self, state: dict[str, Any]) -> Iterator[Any]:
        for name in self.shapes:
            yield state["model"][name]
            yield from state["optimizer"]["state"][name].values()

    def verify(self, state: dict[str, Any]) -> None:
        """Compares every value, wherever the tensors are."""
        for name in self.shapes:
            held = {"model": state["model"][name], **state["optimizer"]["state"][name]}
            if held.pop("step") != 7 or not all(
                held[key].to(self.device).equal(self._values(name, key))
                for key in ("model", *_MOMENTS)
            ):
                raise InvalidRun(f"the state of {name} is wrong")
        if state["optimizer"]["param_groups"][0]["params"] != list(self.shapes):
            raise InvalidRun("the optimizer's groups are wrong")

    def _values(self, name: str, key: str) -> Any:
        torch = load_torch()
        generator = torch.Generator(self.device).manual_seed(zlib.crc32(f"{name} {key}".encode()))
        return torch.rand(self.shapes[name], generator=generator, device=self.device)
