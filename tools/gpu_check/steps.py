"""Runs each step as a process, with a log and a time limit."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
TIME_LIMIT = 470
SLOWER = 3  # the limits on the stand-in, which may have few cores and must be compiled first
SANITIZER_LIMIT = 45
SANITIZERS = ("memcheck", "racecheck", "synccheck")
# These allocate each block by itself, so that memcheck sees what overruns one. The rest take too long.
SANITIZED_TESTS = ["tests/decode/gpu/test_kernels.py", "tests/decode/gpu/test_ragged.py"]
SANITIZED_TESTS += ["-k", "not (any_feature or gib or mib or narrowing)"]
ZLIB_VERSION = "from tfrecord import _native; print(_native.zlib_version())"
FILE_SIZE = 0  # of each timed file, or 0 for the benchmark's own


def gpu_test_files():
    """Only these are collected, because the other tests need libraries that this check does not."""
    takes_a_gpu = re.compile(r"^def test\w+\([^)]*\b(gpu|stand_in|real_gpu)\b", re.MULTILINE)
    paths = sorted(ROOT.glob("tests/**/test_*.py"))
    return [str(path.relative_to(ROOT)) for path in paths if takes_a_gpu.search(path.read_text())]


class Check:
    """The steps run in a scratch folder, on the installed package or on the one that `build` makes."""

    def __init__(self, scratch, logs, stand_in=False):
        self.steps = []
        self._scratch, self._logs, self._site = scratch, logs, scratch / "site"
        self._stand_in, self._deadline = stand_in, time.monotonic() + TIME_LIMIT * (SLOWER if stand_in else 1)
        made_by_make = ROOT / ".venv/bin/python"
        self._python = made_by_make if not find_spec("cupy") and made_by_make.exists() else sys.executable
        paths = [str(self._site), str(ROOT / "tools"), os.environ.get("PYTHONPATH")]
        self._environment = {"TFRECORD_ZLIB": "system", **os.environ} | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "TFRECORD_CACHE_DIR": str(scratch / "cache"),
            "TFRECORD_TEST_DEVICE": "stand-in" if stand_in else "real",
        }
        shutil.copytree(ROOT / "tests", scratch / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", scratch)
        if (ROOT / "build").is_dir():  # it may hold the stand-in's programs
            (scratch / "build").symlink_to(ROOT / "build")

    def ask(self, program):
        """What a line of Python prints where the steps run. If it fails, the error has its last words."""
        options = {"cwd": self._scratch, "env": self._environment, "capture_output": True, "text": True}
        done = subprocess.run([self._python, "-c", program], **options)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
        return done.stdout.strip()

    def run(self, name, command, seconds):
        """Adds a step, and returns it."""
        began, log = time.monotonic(), self._logs / f"{name}.log"
        seconds = max(0, min(seconds * (SLOWER if self._stand_in else 1), self._deadline - began))
        print(f"{name} ...", file=sys.stderr)
        with open(log, "w") as output:
            options = {"cwd": self._scratch, "env": self._environment, "start_new_session": True}
            process = subprocess.Popen(command, stdout=output, stderr=output, **options)
            try:
                problem = f"exit status {status}" if (status := process.wait(seconds)) else None
            except subprocess.TimeoutExpired:
                problem = f"stopped after {seconds:.0f} s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        result, detail = ("failed", f"{problem}; see {log}") if problem else ("passed", "")
        return self._add(name, result, detail, time.monotonic() - began)

    def build(self):
        """Returns whether there is a package to check."""
        try:
            self._add("build", "skipped", f"the package is installed, with zlib {self.ask(ZLIB_VERSION)}")
            return True
        except RuntimeError:
            offline = ["--no-index", "--no-deps", "--no-build-isolation"]
            step = self.run(
                "build", [self._python, "-m", "pip", "install", *offline, "-t", self._site, ROOT], 150
            )
        if step["result"] == "passed":
            step["detail"] = f"offline, with zlib {self.ask(ZLIB_VERSION)}"
        return step["result"] == "passed"

    def test(self, name="tests", seconds=150, wrapper=(), selection=()):
        report = self._logs / f"{name}.xml"
        report.unlink(missing_ok=True)
        pytest = [
            self._python,
            "-m",
            "pytest",
            "-m",
            "gpu",
            "--continue-on-collection-errors",
            f"--junitxml={report}",
        ]
        step = self.run(name, [*wrapper, *pytest, *(selection or gpu_test_files())], seconds)
        if step["result"] == "passed":
            suite = ElementTree.parse(report).find("testsuite")
            reasons = [skipped.get("message") for skipped in suite.iter("skipped")]
            passed = int(suite.get("tests")) - len(reasons)
            step["result"] = "passed" if passed else "failed"
            step["detail"] = "; ".join([f"{passed} passed, {len(reasons)} skipped", *sorted(set(reasons))])

    def time(self):
        """The timings that were taken before the time ran out."""
        lines = self._scratch / "timings.jsonl"
        lines.touch()
        self.run("timing", [self._python, "-m", "gpu_check.timing", lines, str(FILE_SIZE)], TIME_LIMIT)
        return list(map(json.loads, lines.read_text().splitlines()))

    def sanitize(self):
        program = shutil.which("compute-sanitizer")
        for tool in SANITIZERS:
            if self._stand_in:
                self._add(tool, "skipped", "on the stand-in, the tests check each access themselves")
            elif not program:
                self._add(tool, "skipped", "compute-sanitizer is not on the PATH")
            elif self._deadline - time.monotonic() < SANITIZER_LIMIT:
                self._add(tool, "skipped", "the earlier steps left too little time")
            else:
                # CuPy and its libraries probe the driver with calls that are meant to fail.
                options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
                self.test(tool, SANITIZER_LIMIT, [program, *options], SANITIZED_TESTS)
                if "Device not supported" in (self._logs / f"{tool}.log").read_text(errors="replace"):
                    self.steps[-1].update(result="skipped", detail="compute-sanitizer refuses this device")

    def _add(self, name, result, detail, seconds=0):
        self.steps.append({"step": name, "result": result, "seconds": round(seconds, 1), "detail": detail})
        return self.steps[-1]
