"""A pipeline's outputs as PyTorch tensors. Each output has one type, whatever the shapes in a batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from tfrecord.base.arrays import offsets_of
from tfrecord.dali.samples import TensorList
from tfrecord.dali.source import dali
from tfrecord.torch.tensors import Tensor, TensorRagged


class Outputs:
    def __init__(self, names: list[str], ragged: list[str], whole_batch: bool, are_kept: bool) -> None:
        """Unless `are_kept`, as with the older executor, DALI overwrites its outputs in a later run."""
        self._names, self._ragged, self._whole_batch, self._are_kept = names, ragged, whole_batch, are_kept
        self._on_host, self._plain_host = dali().tensors.TensorCPU, (dali().backend.DLDeviceType.kDLCPU, 0)

    def convert(self, outputs: Iterable[TensorList]) -> dict[str, Any]:
        return {name: self._convert(name, each) for name, each in zip(self._names, outputs, strict=True)}

    def _convert(self, name: str, samples: TensorList) -> Any:
        if self._whole_batch or samples.is_dense_tensor():
            batch = self._as_tensor(samples[0] if self._whole_batch else samples.as_tensor())
            if name not in self._ragged:
                return batch
            if batch.ndim < 2:
                return _join_rows(batch.unbind())
            return TensorRagged(batch.flatten(0, 1), np.arange(len(batch) + 1) * batch.shape[1])
        if name in self._ragged and (joined := self._view_joined(samples)) is not None:
            return joined
        rows = list(map(self._as_tensor, samples))
        if name in self._ragged:
            return _join_rows(rows)
        if other := next((tuple(row.shape) for row in rows if row.shape != rows[0].shape), None):
            raise ValueError(
                f"the samples of {name!r} differ in shape, such as {tuple(rows[0].shape)} and {other}; give "
                f"the iterator ragged=[{name!r}], or resize or pad them in the pipeline"
            )
        return torch.stack(rows)

    def _view_joined(self, samples: TensorList) -> TensorRagged | None:
        """With no tensor for each row, if they lie end to end on the host and differ in length only."""
        if not isinstance(samples, dali().tensors.TensorListCPU):
            return None
        shapes = np.array(samples.shape())
        if not shapes.size or np.count_nonzero(shapes[:, 1:] != shapes[0, 1:]):
            return None
        try:
            joined = samples.as_reshaped_tensor([shapes[:, 0].sum(), *shapes[0, 1:]])
        except RuntimeError:  # DALI has no other way to say that they lie apart
            return None
        return TensorRagged(self._as_tensor(joined), offsets_of(shapes[:, 0]))

    def _as_tensor(self, source: Any) -> Tensor:
        if isinstance(source, self._on_host):  # pinned, it would call itself a kind that PyTorch refuses
            source = source.__dlpack__(dl_device=self._plain_host)
        tensor = torch.from_dlpack(source)
        if not self._are_kept:
            tensor = tensor.clone()
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()
        return tensor


def _join_rows(rows: list[Tensor]) -> TensorRagged:
    if rows[0].ndim and len({row.shape[1:] for row in rows}) == 1:
        return TensorRagged(torch.cat(rows), offsets_of(np.array(list(map(len, rows)))))
    flat = [row.reshape(-1) for row in rows]
    return TensorRagged(
        torch.cat(flat), offsets_of(np.array(list(map(len, flat)))), [tuple(row.shape) for row in rows]
    )
