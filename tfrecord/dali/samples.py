"""A batch's outputs on the host, as DALI's lists of samples."""

from __future__ import annotations

import ctypes
import math
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from tfrecord.schema.ragged import Ragged, Strings

TensorList = Any

MAX_KEPT_LISTS = 8  # for each output, which goes round a few buffers
MAX_BLANKS = 2048
MAX_SHORT_BYTES = 2 << 10  # of a batch's mean row; copying a longer one costs more than a Python object


class Samples:
    def __init__(self, tensors: ModuleType, is_copied_at_once: bool) -> None:
        self._make, self._is_copied_at_once = tensors.TensorListCPU, is_copied_at_once
        self._tensor = tensors.TensorCPU
        # Making a list costs a third of handing it over, so one is kept for each buffer that comes round.
        self._list_at = lru_cache(MAX_KEPT_LISTS)(lambda *place: tensors.TensorListCPU(_array_at(*place)))

    def for_sharing(self, output: Any) -> TensorList:
        """DALI holds the arrays for as long as it needs them, and a loader never overwrites what is held."""
        # Even a dense array goes row by row, so that DALI's threads share the copy to a pipeline's output.
        return self._make(list(output), contiguous=False)

    def for_copying(self, output: Any) -> TensorList:
        """The list may not own its memory, so the caller holds `output` until DALI has made its copy."""
        if isinstance(output, Strings) and output.offsets[-1] > MAX_SHORT_BYTES * len(output):
            return self.for_sharing(output)  # its `values` would be one more copy
        if isinstance(output, Ragged):
            return self._from_ragged(output)
        if not isinstance(output, np.ndarray):
            return self.for_sharing(output)
        if not (self._is_copied_at_once and output.size and output.flags.c_contiguous):
            return self._make(output)
        return self._list_at(output.ctypes.data, output.shape, output.dtype)

    def _from_ragged(self, output: Ragged) -> TensorList:
        """Makes no Python object for each row, unless the rows are long."""
        values, bounds, shapes = output.__tfrecord__()
        lengths, step = bounds[1:] - bounds[:-1], values.shape[1:]
        longest = 0 if shapes else int(lengths[lengths.argmax()])
        if longest and longest * len(lengths) == len(values):
            return self._make(values.reshape(len(lengths), longest, *step))
        if not (0 < longest < MAX_BLANKS and 0 < values.nbytes <= MAX_SHORT_BYTES * len(lengths)):
            return self.for_sharing(output)
        # DALI takes unequal shapes only as a tensor for each row. So it gets blanks, one for all the rows of
        # a length, and its joined copy of them is then overwritten.
        blanks = _make_blanks(self._tensor, values.dtype, step, longest.bit_length())
        joined = self._make(blanks[lengths].tolist(), contiguous=True)
        np.asarray(joined.as_reshaped_tensor(values.shape))[...] = values
        return joined


@lru_cache(64)
def _make_blanks(tensor: Any, dtype: np.dtype[Any], step: tuple[int, ...], bits: int) -> Any:
    """A tensor of each length that has so many bits or fewer."""
    zeros = np.zeros((1 << bits, *step), dtype)
    return np.fromiter((tensor(zeros[:length]) for length in range(len(zeros))), object)


def _array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """It does not keep the memory alive, which would stop the loader from reusing it."""
    memory = (ctypes.c_uint8 * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ctypeslib.as_array(memory).view(dtype).reshape(shape)
