"""Batches as tensors, which share the arrays' memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, MutableMapping
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import torch

from tfrecord.base.arrays import Array, Integers, Shape
from tfrecord.format.encoding import is_bfloat16
from tfrecord.schema.arguments import kind_of
from tfrecord.schema.ragged import Ragged, Rows, Strings

Tensor = Any

PLAIN_DTYPES = frozenset(map(np.dtype, "?bhilBHILefdFD"))


def as_tensors(batch: Any) -> Any:
    if type(batch) is dict:  # the usual cases come first, since small batches feel each test
        return {name: as_tensors(output) for name, output in batch.items()}
    if type(batch) is np.ndarray and batch.dtype in PLAIN_DTYPES and _can_share(batch):
        return torch.from_numpy(batch)
    return _map_leaves(_convert, batch)


def pin(batch: Any) -> Any:
    return _map_leaves(
        lambda item: item.pin_memory() if hasattr(item, "pin_memory") else item, as_tensors(batch)
    )


def _map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    """The same dicts, lists and tuples around other leaves."""
    if isinstance(item, MutableMapping):
        mapped = copy.copy(item)
        mapped.update({name: _map_leaves(function, value) for name, value in item.items()})
        return mapped
    if not isinstance(item, list | tuple):
        return function(item)
    if set(map(type, item)) <= {str, bytes}:
        return item
    parts = [_map_leaves(function, part) for part in item]
    return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)


def _convert(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        return _from_numpy(item) if kind_of(item.dtype) in "biufc" else item
    if isinstance(item, torch.Tensor | TensorRagged):
        return item
    if isinstance(item, Strings):
        return TensorStrings(item)
    if isinstance(item, Ragged):
        values, bounds, shapes = item.__tfrecord__()
        return TensorRagged(_convert(values), bounds, shapes)
    return torch.from_dlpack(item) if hasattr(item, "__dlpack__") else item


def _from_numpy(array: Array) -> Tensor:
    """Copies what PyTorch cannot share, such as a flipped view or an image that Pillow lends."""
    dtype = array.dtype
    if not (dtype.isnative and _can_share(array)):
        array = np.array(array, dtype.newbyteorder("="), order="C")
    if is_bfloat16(dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _can_share(array: Array) -> bool:
    return bool(array.flags.behaved and min(array.strides or (0,)) >= 0)  # writeable, aligned and not flipped


class TensorRagged(Ragged):
    """The bounds stay on the host too, so that taking rows and padding never wait for a GPU."""

    def __init__(
        self, values: Tensor, offsets: Integers, shapes: list[Shape] | None = None, is_bytes: bool = False
    ) -> None:
        super().__init__(values, offsets, shapes)
        self._is_bytes = is_bytes

    def __getitem__(self, row: SupportsIndex | Rows) -> Any:
        return super().__getitem__(row.numpy(force=True) if torch.is_tensor(row) else row)  # type: ignore[union-attr]

    @cached_property
    def offsets(self) -> Tensor:
        return self._send(self._bounds)

    def tolist(self) -> list[Any]:
        rows = self._like(self.values.cpu(), self._bounds, self._shapes)
        return [row.numpy().tobytes() if self._is_bytes else row.tolist() for row in rows]

    def to(self, *arguments: Any, **options: Any) -> Ragged:
        """As `Tensor.to`, for the values. Lightning and accelerate move a batch by calling this."""
        return self._like(self.values.to(*arguments, **options), self._bounds, self._shapes)

    def pin_memory(self) -> Ragged:
        return self._like(self.values.pin_memory(), self._bounds, self._shapes)

    def _like(self, values: Tensor, bounds: Integers, shapes: list[Shape] | None) -> Ragged:
        return TensorRagged(values, bounds, shapes, self._is_bytes)

    def _padded(self, fill: Any, shape: Shape) -> Tensor:
        try:
            on_host = Ragged(self._values.numpy(), self._bounds, self._shapes)
        except (TypeError, RuntimeError):  # numpy lacks the device, the dtype or the gradient
            return self._padded_by_torch(fill, shape)
        return torch.from_numpy(on_host.padded(fill, shape[1] if len(shape) > 1 else None))

    def _padded_by_torch(self, fill: Any, shape: Shape) -> Tensor:
        values = self._values
        if self._shapes or not len(values):
            padded = values.new_full(shape, fill)
            for number, row in enumerate(self):
                kept = row.reshape(row.shape or (1,))[: shape[1]] if len(shape) > 1 else row
                padded[(number, *map(slice, kept.shape))] = kept
            return padded
        places = self.offsets[:-1, None] + torch.arange(shape[1], device=values.device)
        inside = (places < self.offsets[1:, None]).reshape(*shape[:2], *(1,) * (len(shape) - 2))
        filled = self._values_at(places.clamp(max=len(values) - 1))
        return _as_dtype(
            torch.where(inside, _view_as_signed(filled), _view_as_signed(values.new_full((), fill))),
            values.dtype,
        )

    def _values_at(self, places: Integers | Tensor) -> Tensor:
        places = places if torch.is_tensor(places) else self._send(places)
        return _as_dtype(_view_as_signed(self._values)[places], self._values.dtype)

    def _send(self, integers: Integers) -> Tensor:
        return torch.tensor(integers).to(self._values.device, non_blocking=True)


def _view_as_signed(tensor: Tensor) -> Tensor:
    """On CUDA, indexing and `where` have no kernels for uint16, uint32 and uint64."""
    is_unsigned = not tensor.dtype.is_signed and tensor.element_size() > 1
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")) if is_unsigned else tensor


def _as_dtype(tensor: Tensor, dtype: Any) -> Tensor:
    """Undoes `_view_as_signed`. A view as the same dtype would lose the gradient."""
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


class TensorStrings(TensorRagged):
    """Byte strings that stay where they were read until somebody asks for `values`."""

    def __init__(self, strings: Strings) -> None:
        super().__init__(_from_numpy(strings.buffer[:0]), strings.offsets, is_bytes=True)
        self._strings = strings

    def __iter__(self) -> Iterator[Tensor]:
        return map(_from_numpy, self._strings)

    @property
    def values(self) -> Tensor:
        return _from_numpy(self._strings.values)

    def tolist(self) -> list[bytes]:
        return self._strings.tolist()

    def _padded(self, fill: Any, shape: Shape) -> Tensor:
        return torch.from_numpy(self._strings.padded(fill, shape[1]))

    def _row(self, row: int) -> Tensor:
        return _from_numpy(self._strings[row])

    def _take(self, rows: Integers) -> Ragged:
        return TensorStrings(self._strings[rows])
