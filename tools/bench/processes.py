"""The peers' environments, and the processes that run each side's jobs."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parents[1]

PEERS = {
    "dali": ["nvidia-dali-cuda130==2.4.0", "numpy"],
    "tensorflow": ["tensorflow-cpu==2.22.*"],
    "package": ["tfrecord==1.14.6"],
    "arrayrecord": ["array-record==0.10.*", "numpy"],
    "grain": ["grain==0.2.*", "numpy"],
}


class BenchmarkError(Exception):
    pass


def peer_python(peer: str, work: Path) -> str:
    """Makes the peer's virtual environment, unless a finished one has the same requirements."""
    home, wanted = work / "envs" / peer, "\n".join(PEERS[peer])
    python, stamp = str(home / "bin" / "python"), home / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {' '.join(PEERS[peer])} in {home}", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PEERS[peer]]
        for command in ([sys.executable, "-m", "venv", str(home)], install):
            if subprocess.run(command, cwd=work, check=False).returncode:
                raise BenchmarkError(f"{' '.join(command)} failed; --peers can leave {peer} out")
        stamp.write_text(wanted)
    return python


def environment(work: Path) -> dict[str, str]:
    """Only tools/ is on the path: the checkout's tfrecord/ would shadow the peer of that name."""
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))},
        "PYTHONPATH": str(TOOLS),
        "TFRECORD_CACHE_DIR": str(work / "cache"),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1,localhost",
    }


class Worker:
    """The near end of bench.worker."""

    def __init__(
        self, side: str, work: Path, python: str = sys.executable, preload: Path | None = None
    ) -> None:
        self._side, self._log = side, work / f"{side}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "bench.worker", side],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=work,
                env=environment(work) | ({"LD_PRELOAD": str(preload)} if preload else {}),
                text=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, measure: str, job: str = "", arguments: dict[str, Any] | None = None, **options: Any
    ) -> Any:
        request = {"measure": measure, "job": job, "arguments": arguments, "options": options}
        print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            status = self._process.wait()
            raise BenchmarkError(f"{self._side} ended with status {status}:\n{self._log.read_text()[-2000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise BenchmarkError(f"{self._side}.{job} failed:\n{answer['error']}")
        return answer["result"]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
