"""Distributed checkpoints between real ranks."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIMIT = 600

pytestmark = [pytest.mark.usefixtures("cpu_torch"), pytest.mark.timeout(LIMIT + 30)]


@pytest.fixture
def environment():
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if "fake_cuda" in variables.get("LD_LIBRARY_PATH", ""):
        del variables["LD_LIBRARY_PATH"]  # torch cannot run on the stand-in driver.
    return variables | {"MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}


def test_saved_on_two_ranks_and_resumed_on_two_and_three(tmp_path, environment):
    with (tmp_path / "log").open("w") as log:
        ranks = [
            subprocess.Popen(
                [sys.executable, HERE / "dcp_ranks.py", tmp_path, str(rank)],
                env=environment | {"CUDA_VISIBLE_DEVICES": ""},
                stdout=log,
                stderr=log,
            )
            for rank in range(3)
        ]
    end = time.monotonic() + LIMIT
    try:
        # A rank that fails leaves the others waiting.
        while None in (codes := [rank.poll() for rank in ranks]):
            if any(codes) or time.monotonic() > end:
                break
            time.sleep(0.1)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    assert codes == [0, 0, 0], (tmp_path / "log").read_text()


def test_the_example_resumes_under_torchrun(tmp_path, environment):
    """With one rank, so that a machine with one GPU runs it with NCCL."""

    def steps_up_to(last):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            place = ["--master-addr=127.0.0.1", f"--master-port={unused.getsockname()[1]}"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", *place]
        example = [HERE.parents[1] / "examples" / "train_fsdp.py", tmp_path, f"--steps={last}"]
        done = subprocess.run(
            [*torchrun, *example],
            env=environment,
            capture_output=True,
            text=True,
            timeout=LIMIT / 2,
        )
        assert done.returncode == 0, done.stderr
        return list(map(int, re.findall(r"step (\d+): loss", done.stdout)))

    assert steps_up_to(6) == [1, 2, 3, 4, 5, 6]
    assert steps_up_to(8) == [7, 8]
