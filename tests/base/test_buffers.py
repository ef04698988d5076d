import gc

import numpy as np
import pytest

from tfrecord.base.buffers import BufferPool, fresh

SIZE = 1 << 20
HOLDERS = {
    "a slice": lambda buffer: buffer[8:],
    "another dtype": lambda buffer: buffer.view(np.int32).reshape(2, -1).T,
    "a memoryview": memoryview,
    "an array over it": lambda buffer: np.ndarray(4, np.int64, buffer),
    "DLPack": np.from_dlpack,
}


@pytest.fixture
def allocations():
    return []


@pytest.fixture
def pool(allocations):
    return BufferPool(2, lambda size: allocations.append(size) or fresh(size))


def test_a_dropped_buffer_is_handed_out_again(pool, allocations):
    for size in (SIZE, SIZE, SIZE + 1000, SIZE - 1000):
        assert len(pool.take(size)) == size
    assert len(allocations) == 1


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_buffer_comes_back_only_with_its_last_view(pool, allocations, hold):
    held = hold(pool.take(SIZE))
    second = pool.take(SIZE)
    assert not np.shares_memory(np.asarray(held), second)
    del held
    assert not np.shares_memory(pool.take(SIZE), second)
    assert len(allocations) == 2


def test_a_buffer_comes_back_from_a_cycle_of_references(pool, allocations):
    cycle = [pool.take(SIZE)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    pool.take(SIZE)
    assert len(allocations) == 1


def test_only_so_many_buffers_stay_idle(pool, allocations):
    for _ in range(2):
        held = [pool.take(SIZE) for _ in range(3)]
        del held
    assert len(allocations) == 4
