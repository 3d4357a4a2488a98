"""Runs the scenarios of group_scenarios.py on each rank, under torchrun.

usage: group_ranks.py BACKEND DEVICE FOLDER [SCENARIO...]
"""

import faulthandler
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import group_scenarios

# A scenario that hangs shows where, and ends the launch.
SECONDS_FOR_EACH = 150


def main(backend, device, folder, *chosen):
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    for name in chosen:
        faulthandler.dump_traceback_later(SECONDS_FOR_EACH, exit=True)
        ranks = group_scenarios.Ranks(Path(folder) / name, device)
        with ranks.patches:
            getattr(group_scenarios, name)(ranks)
        os.write(1, f"{name} passed on rank {ranks.rank}\n".encode())
    # The last scenario may have left the group without some of its members.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
