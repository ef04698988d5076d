"""Framed records to a batch whose numbers are on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord import _native
from tfrecord.base.buffers import Buffer, BufferPool
from tfrecord.decode.cpu import CpuDecoder
from tfrecord.decode.gpu import routes
from tfrecord.decode.gpu.cuda import find_device
from tfrecord.decode.gpu.kernels import Decoding, scratch_per_row
from tfrecord.decode.gpu.layout import DeviceTable
from tfrecord.decode.gpu.leases import PinnedLease
from tfrecord.decode.gpu.memory import MIN_PINNED_SIZE, Resources, Work
from tfrecord.decode.gpu.ragged import on_device
from tfrecord.format.records import Records
from tfrecord.schema.ragged import Ragged
from tfrecord.schema.spec import Features, Plan
from tfrecord.schema.table import Decoded

NamedOutputs = dict[str, Any]


class GpuDecoder:
    """The kernels check the records and decode the numeric features, while the CPU decodes the rest.

    Records that are mostly of no use to the kernels never cross the bus. The CPU then checks and decodes
    them whole, and only the numeric outputs are sent.
    """

    def __init__(
        self,
        features: Features,
        sample: routes.RecordSample,
        host: frozenset[str],
        device: int | None,
        batches_in_flight: int,
    ) -> None:
        self._names = list(features)
        self.device_outputs = frozenset(
            name for name, spec in features.items() if spec.output_type.is_numeric and name not in host
        )
        for name in self.device_outputs:
            if (dtype := features[name].output_type.dtype).char in "gG":
                raise ValueError(f"a GPU has no {dtype}; pass host=[{name!r}]")
        self._device = find_device(device)
        self.device_id: int | None = self._device.id
        self.resources = Resources(self._device, batches_in_flight)
        self._batches_in_flight = batches_in_flight
        self._gather_buffers = self._new_gather_buffers()

        for_kernels = {
            name: spec
            for name, spec in features.items()
            if spec.runs_on_device and name in self.device_outputs
        }
        self._plan = Plan(for_kernels)
        self.checks_crcs = routes.worth_sending(sample, self._plan.table)
        self._resident: DeviceTable | None = None
        if self.checks_crcs:
            with self.resources.work() as work:
                self._device.load_kernels()
                self._resident = DeviceTable(self._plan.table, work)
        else:
            for_kernels = {}

        for_cpu = {name: spec for name, spec in features.items() if name not in for_kernels}
        self._cpu = CpuDecoder(for_cpu, batches_in_flight)
        self._needs_cpu = bool(for_cpu)
        self._to_send = [name for name in for_cpu if name in self.device_outputs]
        self._whole = CpuDecoder(features)
        self._column_numbers = _column_numbers(features, for_kernels)
        self.row_size = sum(spec.output_type.row_size or 0 for spec in features.values())
        self.row_size += scratch_per_row(self._plan.table)

    def allocate(self, size: int) -> Buffer:
        if self._resident is None:
            return self._cpu.allocate(size)
        pinned = self._gather_buffers.take(max(size, MIN_PINNED_SIZE))[:size]
        has_host_outputs = len(self.device_outputs) < len(self._names)
        return np.asarray(PinnedLease(self.resources.retired, pinned)) if has_host_outputs else pinned

    def bypass(self, rows: int) -> None:
        return None

    def begin_loop(self) -> None:
        self._device.refuse_if_inherited()

    def decode(self, records: Records) -> NamedOutputs | None:
        return self.submit([records])()[0]

    def submit(self, steps: list[Records]) -> Callable[[], list[NamedOutputs | None]]:
        if not steps:
            return list
        with self._device.visit():
            work, end = self.resources.begin_work()
            decoding = Decoding(work, self._plan.table, self._resident, steps) if self._resident else None
            from_cpu = list(map(self._on_cpu, steps))  # while the kernels run
            self._send(work, list(filter(None, from_cpu)))
        return partial(self._finish, work, end, decoding, steps, from_cpu)

    def hand_over(self, batch: NamedOutputs) -> NamedOutputs:
        """The batch is complete, so no stream need wait for it."""
        with self._device.visit():
            self.resources.retired.reclaim()
        return batch

    def close(self) -> None:
        self._cpu.close()
        self._whole.close()
        self._gather_buffers = self._new_gather_buffers()
        self.resources.trim()

    def _new_gather_buffers(self) -> BufferPool:
        return BufferPool(2 * self._batches_in_flight, self._device.pinned, min_size=0)

    def _on_cpu(self, records: Records) -> NamedOutputs | None:
        if not self._needs_cpu and self._resident:
            return {}
        outputs: NamedOutputs | None = self._cpu.decode(
            replace(records, status=records.status.copy()) if self._resident else records
        )
        if outputs is None and self._resident:
            # Which of a record's faults comes first depends on the columns of both processors.
            _native.check(records.buffer, records.starts, records.sizes, records.status)
            self._whole.decode(records)
        return outputs

    def _send(self, work: Work, batches: list[NamedOutputs]) -> None:
        """Replaces the CPU's numeric outputs with copies on the device."""
        originals = [(batch, name, batch[name]) for batch in batches for name in self._to_send]
        if originals:
            sent = work.send_outputs(
                [each.values if isinstance(each, Ragged) else each for *_, each in originals]
            )
            for (batch, name, original), array in zip(originals, sent, strict=True):
                batch[name] = on_device(original, array) if isinstance(original, Ragged) else array

    def _finish(
        self,
        work: Work,
        end: Callable[[], object],
        decoding: Decoding | None,
        steps: list[Records],
        from_cpu: list[NamedOutputs | None],
    ) -> list[NamedOutputs | None]:
        outputs = {number: each for number, each in enumerate(from_cpu) if each is not None}
        with self._device.visit():
            if decoding:
                work.wait()
                passed = [number for number in outputs if self._passes(decoding, number, steps[number])]
                ragged = decoding.write_ragged(passed)
                work.wait()
                outputs = {
                    number: outputs[number] | assembled
                    for number, lists in zip(passed, ragged, strict=True)
                    if (assembled := self._assemble(Decoded(steps[number], decoding.dense(number), lists)))
                }
            end()
        return [
            {name: outputs[number][name] for name in self._names} if number in outputs else None
            for number in range(len(steps))
        ]

    def _passes(self, decoding: Decoding, step: int, records: Records) -> bool:
        if decoding.passes(step):
            return True
        of_record, of_column = decoding.statuses(step)
        status = np.where(of_record, of_record, self._renumber(of_column))
        np.copyto(records.status, status, where=records.status == 0)
        return False

    def _assemble(self, decoded: Decoded) -> NamedOutputs | None:
        outputs = self._plan.assemble(decoded)
        if outputs is None:
            decoded.records.status[:] = self._renumber(decoded.records.status)
            return None
        for name, output in outputs.items():
            if isinstance(output, Ragged):
                outputs[name] = on_device(output, output.values)
        return outputs

    def _renumber(self, status: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """The kernels count their own columns, and a status counts all the features'."""
        return np.where(status, self._column_numbers[status >> 8] << 8 | status & 0xFF, status)


def _column_numbers(features: Features, some: Features) -> NDArray[np.uint32]:
    """Where the columns of `some` of the features are among those of all."""
    owners = [name for name, spec in features.items() for _ in Plan({name: spec}).table.columns]
    return np.array([number for number, name in enumerate(owners) if name in some], np.uint32)
