"""Builds the stand-in's programs, each once for a given source."""

import fcntl
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from tests.decode.gpu.stand_in import nvrtc, ptx
from tfrecord.decode.gpu import sources

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / "build" / "stand-in"
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++17", "-Wall", "-Wextra", "-Werror"]
FIBRES = ["-fcf-protection=none", "-U_FORTIFY_SOURCE"]


def cached(name, inputs, make):
    """The path that `make` has filled for these inputs. Other processes wait for the one that makes it."""
    folder = CACHE / hashlib.sha256(repr((name, inputs)).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists():
            make(folder / "unfinished")
            (folder / "unfinished").rename(folder / name)
    return folder / name


def _compile(name, folder, text, options):
    """`text` is one unit that includes files of `folder`, which compiles faster than several would."""

    def make(path):
        command = [*COMPILER, f"-I{folder}", "-o", path, "-x", "c++", "-", "-x", "none", *options]
        subprocess.run(command, input=text, text=True, check=True)

    included = [path.read_text() for path in sorted([*HERE.rglob("*.h"), *folder.glob("*.cpp")])]
    return cached(name, (COMPILER, text, options, included), make)


def _include(*names):
    return "".join(f'#include "{name}"\n' for name in names)


def library():
    """It has the driver's name, so that once it is loaded, whoever asks for the driver gets it."""
    options = ["-O1", "-fPIC", "-shared", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1", "-ldl", "-pthread"]
    text = _include("machine.cpp", "runtime.cpp", "driver.cpp", "control.cpp")
    return _compile("libcuda.so.1", HERE, text, options)


def runner(program, optimise="-O1"):
    """The process that runs the kernels of this source text, as the host's compiler builds it."""
    options = ["-fsanitize=alignment,shift,bounds", optimise, "-Wno-unknown-pragmas"]
    return _link_runner(_include("cuda_on_cpu.h") + program, sources.kernel_names(program), options)


@cache
def ptx_runner(program):
    """The process that runs the instructions which NVRTC makes of this source text for an H100."""
    library = nvrtc.find_library(13)

    def make(path):
        path.write_text(nvrtc.compile_program(library, program, *sources.OPTIONS, "-arch=compute_90")[0])

    text = cached("kernels.ptx", (library, library.stat().st_size, program), make).read_text()
    # Optimising so long a function would take more time than it saves.
    options = ["-O0", "-fwrapv", "-w"]
    return _link_runner(ptx.translate(text), re.findall(r"\.entry (\w+)", text), options)


def _link_runner(text, kernels, options):
    lanes = _compile("lanes.o", HERE / "runner", _include("lanes.cpp"), [*FIBRES, "-O2", "-c"])
    checks = ["-fsanitize=address", "-fno-sanitize-recover=all", "-g1", "-fno-strict-aliasing"]
    text += f"\n#define FOR_EACH_KERNEL(DO) {' '.join(f'DO({name})' for name in kernels)}\n"
    return _compile(
        "runner", HERE / "runner", text + _include("main.cpp"), [lanes, *FIBRES, *checks, *options]
    )
