"""Distributed checkpoints between real ranks, and in processes that end early."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIMIT = 400
# Importing torch takes most of the time, so one process does that and forks all the others.
SCENARIOS = """
import pathlib, sys, warnings
import headrace as hr

assert "CheckpointReader" in dir(hr.torch)
assert "torch.distributed.checkpoint" not in sys.modules
sys.path.insert(0, sys.argv[1])
import dcp_endings, dcp_ranks

warnings.filterwarnings("ignore", "torch.distributed is")
dcp_endings.main(pathlib.Path(sys.argv[2]))
dcp_ranks.main(pathlib.Path(sys.argv[2]))
"""


def run(*arguments, **variables):
    """Runs Python, and leaves none of its descendants behind."""
    variables |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
    }
    environment = os.environ | variables | {"OMP_NUM_THREADS": "1"}
    if "fake_cuda" in environment.get("LD_LIBRARY_PATH", ""):
        del environment["LD_LIBRARY_PATH"]  # torch cannot run on the stand-in driver.
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=LIMIT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 0, output
    return output


@pytest.mark.timeout(2 * LIMIT + 60)
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.usefixtures("cpu_torch")
def test_saves_survive_kills_and_resume_on_any_number_of_ranks(tmp_path):
    from dcp_samples import load

    output = run("-c", SCENARIOS, HERE, tmp_path, CUDA_VISIBLE_DEVICES="")
    assert "headrace: a dcp.async_save failed" in output

    # With one rank, a machine that has one GPU runs the example with NCCL.
    with socket.create_server(("127.0.0.1", 0)) as unused:
        place = ["--master-addr=127.0.0.1", f"--master-port={unused.getsockname()[1]}"]
    example = [HERE.parents[1] / "examples" / "train_fsdp.py", tmp_path / "resumed", "--steps=11"]
    output = run("-m", "torch.distributed.run", "--nproc-per-node=1", *place, *example)
    assert re.findall(r"step (\d+): loss", output) == ["7", "8", "9", "10", "11"]
    assert load({"training": {"step": 0}}, tmp_path / "resumed") == {"training": {"step": 11}}
