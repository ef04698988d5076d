"""Process groups for tests."""

from contextlib import contextmanager

import pytest


@contextmanager
def as_rank(rank, size):
    """PyTorch's fake group, in which this process plays one rank and no other exists."""
    distributed = pytest.importorskip("torch.distributed")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
    try:
        yield
    finally:
        distributed.destroy_process_group()
