"""torchrun, kept to loopback."""

import os
import subprocess
import sys

_LOOPBACK = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
_INTERFACES = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def torchrun(*arguments, processes=2):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={processes}"]
    return subprocess.run(
        [*launcher, *_LOOPBACK, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | (_INTERFACES if sys.platform == "linux" else {}),
    )
