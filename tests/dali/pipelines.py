"""Real DALI pipelines on the CPU."""

import numpy as np
import pytest

import tfrecord.dali


def pipeline(define, batch_size, **options):
    dali = pytest.importorskip("nvidia.dali")
    return dali.pipeline_def(define, batch_size=batch_size, num_threads=2, **{"device_id": None, **options})()


def passing(loader, batch_size, *, whole_batch=False, **options):
    """A pipeline whose outputs are the loader's, in order."""

    def define():
        return tuple(tfrecord.dali.external_source(loader, whole_batch=whole_batch).values())

    return pipeline(define, batch_size, **options)


def arrays(outputs):
    """Each output as a list of its samples."""
    return [[np.array(sample) for sample in output] for output in outputs]


def epoch(pipe, convert=arrays):
    batches = []
    try:
        while True:
            batches.append(convert(pipe.run()))
    except StopIteration:
        pipe.reset()
    return batches


def exactly(samples):
    """What must be equal for tensors to be the same."""
    return [(each.dtype, each.shape, each.tobytes()) for each in map(np.asarray, samples)]


EXECUTORS = pytest.mark.parametrize(
    "executor",
    [
        {"prefetch_queue_depth": 1},
        {"prefetch_queue_depth": 2},
        {"prefetch_queue_depth": 7},
        {"exec_dynamic": False, "prefetch_queue_depth": 3},
        {"exec_dynamic": False, "exec_async": False, "exec_pipelined": False, "prefetch_queue_depth": 1},
    ],
    ids=["depth 1", "depth 2", "depth 7", "older executor", "synchronous"],
)
