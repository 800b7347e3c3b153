"""Starting two processes under torchrun, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import tkgrl
from support.folders import TESTS


def torchrun(folder, *arguments, cards=""):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *arguments]
    # This very copy of the package, so that the workers find its compiled kernels.
    paths = f"{TESTS}{os.pathsep}{Path(tkgrl.__file__).parents[1]}"
    settings = {
        "CUDA_VISIBLE_DEVICES": cards,
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": paths,
        "TMPDIR": str(folder),
    }
    done = subprocess.run(
        command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done
