"""Two machines on this one: network namespaces that a virtual cable joins, each with its own folders.

Making them takes root and iproute2. Nothing but each other can be reached from them.
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import tkgrl
from support.folders import TESTS

_PORT = 29400


class Machine:
    def __init__(self, number, folder):
        self.name, self.address = f"tkgrl-{secrets.token_hex(4)}", f"10.231.0.{number + 1}"
        self.folder, self.launcher = folder / f"machine-{number}", None
        self.folder.mkdir()

    def ip(self, *arguments):
        subprocess.run(["ip", "-n", self.name, *arguments], check=True)

    def launch(self, host, *arguments, static=False):
        """Start `torchrun` with one worker. The machine `host` has the rendezvous."""
        command = [
            "ip",
            "netns",
            "exec",
            self.name,
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
        ]
        if static:
            command += [f"--node-rank={int(host is not self)}", f"--master-addr={host.address}"]
        else:
            command += ["--rdzv-backend=c10d", "--rdzv-id=test", f"--rdzv-endpoint={host.address}:{_PORT}"]
            command += [f"--rdzv-conf=is_host={int(host is self)},keep_alive_interval=2"]
        command += [f"--local-addr={self.address}", "--max-restarts=3", *arguments]
        settings = {
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "cable",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": f"{TESTS}{os.pathsep}{Path(tkgrl.__file__).parents[1]}",
            "TKGRL_CACHE": str(self.folder / "cache"),
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # As the manual says.
            "TMPDIR": str(self.folder),
        }
        with (self.folder / "output").open("w") as output, (self.folder / "errors").open("a") as errors:
            self.launcher = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | settings, stdout=output, stderr=errors
            )

    def printed(self, stream):
        return (self.folder / stream).read_text()

    def processes(self):
        listed = subprocess.run(["ip", "netns", "pids", self.name], capture_output=True, text=True).stdout
        return set(map(int, listed.split()))

    def kill(self, launcher_too):
        for process in self.processes() - (set() if launcher_too else {self.launcher.pid}):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        if launcher_too and self.launcher:
            self.launcher.wait()

    def finish(self):
        assert self.launcher.wait(300) == 0, self.printed("errors")[-3000:]


def wait_until(holds):
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def two_machines(folder):
    first, second = machines = [Machine(number, folder) for number in range(2)]
    try:
        for machine in machines:
            subprocess.run(["ip", "netns", "add", machine.name], check=True)
        first.ip("link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", second.name)
        for machine in machines:
            machine.ip("address", "add", f"{machine.address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                machine.ip("link", "set", device, "up")
        yield machines
    finally:
        for machine in machines:
            machine.kill(launcher_too=True)
            subprocess.run(["ip", "netns", "delete", machine.name])
