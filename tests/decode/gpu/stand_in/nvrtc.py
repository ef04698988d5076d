"""Compiles with the NVRTC of an installed wheel, which needs no GPU.

It runs as a process of its own, because CuPy would use whichever version it found loaded.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
WHEELS = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}


def find_library(version):
    """None if that wheel is not installed."""
    from importlib import metadata

    try:
        files = metadata.files(WHEELS[version])
    except metadata.PackageNotFoundError:
        return None
    return next(each.locate() for each in files if each.name == f"libnvrtc.so.{version}")


def compile_program(library, program, *options):
    """The PTX, and the compiler's log."""
    command = [sys.executable, "-I", "-S", __file__, library, *CUPY_OPTIONS, *options]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def main(library, *options):
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()

    def fetch(what):
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size := ctypes.c_size_t()))
        getattr(nvrtc, f"nvrtcGet{what}")(program, text := ctypes.create_string_buffer(size.value))
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"decode.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    print(fetch("ProgramLog"), file=sys.stderr)
    if status == 0:
        print(fetch("PTX"))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
