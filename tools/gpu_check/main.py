"""Checks and times the GPU stage on this machine's GPU, offline and within 8 minutes. See docs/gpu.md.

Exit status: 0 if every step passed or was skipped, 1 if one failed, 2 if there is no GPU to check.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from gpu_check.report import STAND_IN, THREADS, host_time_shares, table
from gpu_check.steps import Check

GPU_NAME = "from cupy.cuda import runtime as r; print(r.getDeviceProperties(r.getDevice())['name'].decode())"
VERSIONS = """
import platform, cupy, numpy
nvrtc = "%d.%d" % cupy.cuda.nvrtc.getVersion()
python = platform.python_version()
print(f"Python {python}, NumPy {numpy.__version__}, CuPy {cupy.__version__}, NVRTC {nvrtc}")
"""


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for gpu-check.json and each step's log")
    parser.add_argument(
        "--stand-in", action="store_true", help="without a GPU, over the tests' stand-in for CUDA"
    )
    arguments = parser.parse_args(arguments)
    folder = arguments.folder.resolve()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        check = Check(Path(scratch), folder, arguments.stand_in)
        try:
            versions = check.ask(VERSIONS)
            device = STAND_IN if arguments.stand_in else check.ask(GPU_NAME)
        except RuntimeError as error:
            print(f"gpu-check needs CuPy, NVRTC, and a GPU or --stand-in: {error}", file=sys.stderr)
            return 2
        folder.mkdir(parents=True, exist_ok=True)
        timings = []
        if check.build():
            check.test()
            timings = check.time()
            check.sanitize()
    on_host = [each for each in timings if "shuffle" in each]
    report = {"device": device, "versions": versions, "threads": THREADS, "steps": check.steps}
    report |= {"workloads": [each for each in timings if each not in on_host], "host_alone": on_host}
    report["host_time_share"] = host_time_shares(on_host)
    (folder / "gpu-check.json").write_text(json.dumps(report, indent=2) + "\n")
    print(table(report))
    return int(any(step["result"] == "failed" for step in check.steps))
