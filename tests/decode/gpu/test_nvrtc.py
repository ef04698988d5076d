"""The real compiler takes the kernels, which needs no GPU. test_kernels.py runs what it makes for sm_90."""

import re

import cupy
import numpy as np
import pytest

from tests.decode.gpu.stand_in import build, nvrtc, ptx
from tfrecord.decode.gpu import sources

COPY = """extern "C" __global__ void __launch_bounds__(32) copy_chunks(const uint4* from, uint4* to) {
  to[threadIdx.x] = from[threadIdx.x];
}"""


@pytest.mark.parametrize(("version", "architecture"), [(12, 120), (13, 75)])
def test_the_kernels_compile_without_spills(version, architecture):
    library = nvrtc.find_library(version) or pytest.skip(f"{nvrtc.WHEELS[version]} is not installed")
    options = [*sources.OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    _, log = nvrtc.compile_program(library, sources.program(), *options)

    assert sorted(re.findall(r"entry function '(\w+)'", log)) == sorted(
        sources.kernel_names(sources.program())
    )
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) < 1024  # more would resize every stack
    assert all("never referenced" in warning for warning in re.findall(r": warning.*", log)), log


@pytest.mark.parametrize(
    ("skipped", "fault"), [(0, ""), (4, "a misaligned access"), (16, "AddressSanitizer")]
)
def test_each_access_of_the_ptx_is_checked(stand_in, request, skipped, fault):
    stand_in.use_runner(build.ptx_runner(COPY))
    request.addfinalizer(stand_in.use_runner)
    with cupy.cuda.using_allocator(None):
        source, target = cupy.asarray(np.arange(128, dtype=np.int32)), cupy.empty(128, np.int32)
    cupy.RawKernel(COPY, "copy_chunks")((1,), (32,), (source[skipped // 4 :], target))
    faults = stand_in.faults()
    assert fault in faults if fault else (faults, target.tolist()) == ("", list(range(128)))


def test_an_unknown_instruction_is_not_passed_over():
    text = ".visible .entry k(.param .u64 p)\n.maxntid 32\n{\n brev.b32 %r1, %r1;\n}"
    with pytest.raises(NotImplementedError, match=r"brev\.b32"):
        ptx.translate(text)
