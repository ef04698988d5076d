"""The C++ core without Python: under ASan and UBSan, and on an emulated ARM processor."""

import os
import platform
import shutil
import subprocess

import pytest

from tests.native import seeds
from tests.native.build import SANITIZERS, build
from tests.native.fuzz_index import fuzz_index
from tests.native.fuzz_tfds import fuzz_tfds
from tfrecord import _native

SEEDS = {"framing": 400, "recovery": 400, "example": 3000, "string": 1000, "pieces": 400}
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


def run(*command):
    # LeakSanitizer needs ptrace, which containers often forbid. tools/fuzz looks for leaks.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"at {lines[-1:]}:\n{done.stderr}"
    return lines


def replay(command, folder, share=1):
    for target, count in SEEDS.items():
        inputs = seeds.write(target, folder / target, count // share)
        assert len(run(*command, target, *inputs)) == len(inputs)


# One test for each build, so that parallel workers do not each make their own.
def test_back_ends_and_fuzz_targets_under_sanitizers(tmp_path):
    programs = build(tmp_path / "build", "g++", f"-Og -g1 {SANITIZERS}", WITH_OPTIM="OFF")
    can_emulate = "avx2" in _native.backends() and any(programs.glob("libemulated.*"))
    assert run(programs / "backends") == _native.backends() + ["emulated avx512"] * can_emulate
    replay([programs / "replay"], tmp_path)


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the ARM back end runs natively here")
@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR)),
    reason="needs a cross compiler and an emulator: apt install g++-aarch64-linux-gnu qemu-user",
)
def test_back_ends_and_fuzz_targets_on_arm(tmp_path):
    system = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": "aarch64", "TFRECORD_WERROR": "ON"}
    system["CMAKE_C_COMPILER"] = "aarch64-linux-gnu-gcc"
    programs = build(tmp_path / "build", ARM_COMPILER, "-O1 -static", **system)
    assert run(ARM_EMULATOR, programs / "backends") == ["armv8", "portable"]
    replay([ARM_EMULATOR, programs / "replay"], tmp_path, share=10)


def test_index_parsers_raise_only_malformed_index(tmp_path):
    for path in seeds.write("index", tmp_path, 2000):
        fuzz_index(path.read_bytes())


def test_tfds_files_give_a_result_or_a_clean_refusal(tmp_path):
    for path in seeds.write("tfds", tmp_path, 300):
        fuzz_tfds(path.read_bytes())
