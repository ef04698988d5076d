"""Hands GPU batches to DALI in the safest form: finished, on an explicit stream, for DALI to copy."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrecord.decode.decoder import Batch, Decoder
from tfrecord.schema.ragged import Ragged

# DLPack's word for "order nothing". Through its other interface, CuPy would have DALI wait for the current
# stream, which is the training loop's, and would give it a bool as an int8.
COMPLETE = -1


class GpuNodes:
    """The GPU side of one loader in one pipeline."""

    def __init__(self, decoder: Decoder, pipe: Any, whole_batch: bool) -> None:
        from tfrecord.decode.gpu.cuda import find_device

        self._device, self._pipe = find_device(decoder.device_id), weakref.ref(pipe)
        self._whole_batch = whole_batch
        self._check_device()
        with self._device.visit():
            self._stream = self._device.hand_off_stream

    def take(self, next_batch: Callable[[], Batch]) -> Batch:
        self._check_device()  # a pipeline without a device_id has chosen one by now
        return next_batch()

    def node(self, current_output: Callable[[], Any]) -> Any:
        """A GPU node for one output of the loader's batches."""
        from nvidia.dali import fn

        def samples(_iteration: int) -> Any:
            output = current_output()
            with self._device.visit():
                return _tensor_list(output[None] if self._whole_batch else output)

        # Without the copy kernel, DALI would make a copy for each row of a ragged output.
        options = {"cuda_stream": self._stream.ptr, "no_copy": False, "use_copy_kernel": True}
        return fn.external_source(samples, batch=True, device="gpu", **options)

    def _check_device(self) -> None:
        ours, theirs = self._device.id, getattr(self._pipe(), "device_id", None)
        if theirs not in (None, ours):
            raise ValueError(
                f"the loader is on cuda:{ours}, but the pipeline has device_id={theirs}; "
                f"give it device_id={ours}"
            )


def _tensor_list(output: Any) -> Any:
    from nvidia.dali.tensors import TensorGPU, TensorListGPU

    if isinstance(output, Ragged):
        values, bounds, shapes = output.__tfrecord__()
        lengths = np.diff(bounds)
        if shapes or not lengths[0] or (lengths != lengths[0]).any():
            tensors = [TensorGPU(row.__dlpack__(stream=COMPLETE)) for row in output]
            return TensorListGPU(tensors, contiguous=False)
        output = values.reshape(len(lengths), -1, *values.shape[1:])
    return TensorListGPU(output.__dlpack__(stream=COMPLETE))
