"""Trains a small model with FSDP2, saves it while training goes on, and resumes where it stopped.

    torchrun --nproc-per-node 2 train_fsdp.py checkpoint --steps 20
    torchrun --nproc-per-node 3 train_fsdp.py checkpoint --steps 40

The second run goes on from step 20. The checkpoint may be a folder or a bucket's URL, and a run may
be killed at any time. It uses NCCL if there is a GPU for each rank, and otherwise gloo on the CPU.
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import headrace as hr

WIDTH, LAYERS, BATCH = 64, 3, 16


class Training:
    """All that a run needs to go on. torch calls `state_dict` and `load_state_dict`."""

    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        layers = [
            torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())
            for _ in range(LAYERS)
        ]
        self.model = torch.nn.Sequential(*layers)
        mesh = init_device_mesh(device, (dist.get_world_size(),))
        for module in (*layers, self.model):
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, gamma=0.99)
        self.device = device
        self.step = 0

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        schedule = self.schedule.state_dict()
        return {"model": model, "optimizer": optimizer, "schedule": schedule, "step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        self.schedule.load_state_dict(state["schedule"])
        self.step = state["step"]

    def train_one_step(self) -> float:
        """Returns this rank's loss. The step's number chooses the data, which needs no saving."""
        seed = self.step * dist.get_world_size() + dist.get_rank()
        inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(seed))
        inputs = inputs.to(self.device)
        loss = torch.nn.functional.mse_loss(self.model(inputs), inputs.tanh())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()
        self.step += 1
        return float(loss.detach())


def has_checkpoint(reader: hr.torch.CheckpointReader) -> bool:
    try:
        reader.read_metadata()
    except FileNotFoundError:
        return False
    return True


def train(location: str, steps: int, save_every: int, device: str) -> dict[int, float]:
    """Trains up to step `steps`, and returns this rank's loss at each step of this run."""
    training = Training(device)
    # A save's collectives run in the background, so they need a group that training does not use.
    group = dist.new_group(backend="gloo")
    reader = hr.torch.CheckpointReader(location)
    if has_checkpoint(reader):
        dcp.load({"training": training}, storage_reader=reader, process_group=group)

    writer = hr.torch.CheckpointWriter(location)
    saving, losses = None, {}
    while training.step < steps:
        loss = training.train_one_step()
        losses[training.step] = loss
        if dist.get_rank() == 0:
            print(f"step {training.step}: loss {loss}", flush=True)
        if training.step % save_every == 0 or training.step == steps:
            if saving is not None:
                saving.result()  # This raises if the last save has failed.
            state = {"training": training}
            saving = dcp.async_save(state, storage_writer=writer, process_group=group)
    if saving is not None:
        saving.result()
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--save-every", type=int, default=5)
    arguments = parser.parse_args()

    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpus else "gloo")
    train(arguments.checkpoint, arguments.steps, arguments.save_every, "cuda" if on_gpus else "cpu")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
