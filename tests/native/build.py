"""Builds the core with the native tests, for pytest and for tools/fuzz."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def build(folder, compiler, flags, *, targets=(), **definitions):
    # The dev extra puts a cmake beside the interpreter.
    cmake = shutil.which("cmake", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    definitions = {"CMAKE_CXX_COMPILER": compiler, "CMAKE_CXX_FLAGS": flags, **definitions}
    for arguments in (
        ["-S", HERE, "-B", folder, *(f"-D{name}={value}" for name, value in definitions.items())],
        ["--build", folder, "--parallel", "2", *(f"--target={target}" for target in targets)],
    ):
        done = subprocess.run([cmake or "cmake", *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"the native tests do not build:\n{done.stdout}{done.stderr}")
    return folder
