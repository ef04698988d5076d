"""Importing this makes `Ragged` a JAX pytree, so `jax.device_put` and `jax.jit` take a whole batch."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from tfrecord.base.arrays import Integers, Shape
from tfrecord.schema.ragged import Ragged, Strings

RowForms = tuple[tuple[Shape, ...] | None, bool]  # each row's shape, and whether the rows are byte strings


class JaxRagged(Ragged):
    """Its values and offsets are JAX's arrays. Under `jit`, `padded` needs a `length`."""

    def __init__(
        self, values: Any, offsets: Any, shapes: list[Shape] | None = None, is_bytes: bool = False
    ) -> None:
        super().__init__(values, offsets, shapes)
        self.is_bytes = is_bytes

    def tolist(self) -> list[Any]:
        return [row.tobytes() if self.is_bytes else row.tolist() for row in self._on_host()]

    def _like(self, values: Any, bounds: Integers, shapes: list[Shape] | None) -> Ragged:
        return JaxRagged(values, bounds, shapes, self.is_bytes)

    def _padded(self, fill: Any, shape: Shape) -> Any:
        values, jnp = self._values, jax.numpy
        if self._shapes:
            return jnp.asarray(self._on_host().padded(fill, shape[1] if len(shape) > 1 else None))
        if not len(values):
            return jnp.full(shape, fill, values.dtype)
        places = self._bounds[:-1, None] + jnp.arange(shape[1])
        inside = (places < self._bounds[1:, None]).reshape(*shape[:2], *(1,) * (len(shape) - 2))
        return jnp.where(inside, jnp.take(values, places, axis=0, mode="clip"), jnp.array(fill, values.dtype))

    def _on_host(self) -> Ragged:
        return Ragged(np.asarray(self._values), np.asarray(self._bounds, np.int64), self._shapes)


def _flatten(ragged: Ragged) -> tuple[tuple[Any, Any], RowForms]:
    values, bounds, shapes = ragged.__tfrecord__()
    is_bytes = isinstance(ragged, Strings) or (isinstance(ragged, JaxRagged) and ragged.is_bytes)
    return (values, bounds), (tuple(shapes) if shapes else None, is_bytes)


def _unflatten(layout: RowForms, arrays: Any) -> Ragged:
    (shapes, is_bytes), (values, bounds) = layout, arrays
    return JaxRagged(values, bounds, list(shapes) if shapes else None, is_bytes)


for _kind in (Ragged, Strings, JaxRagged):
    jax.tree_util.register_pytree_node(_kind, _flatten, _unflatten)
