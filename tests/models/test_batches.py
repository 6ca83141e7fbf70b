import numpy as np
import pytest

from deepstate.errors import DeepStateError
from deepstate.models.batches import Method, is_out_of_memory


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "message",
    [
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
        "Failed copying input tensor in order to run _EagerConst: Dst tensor is not initialized.",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096 bytes",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)",
    ],
)
def test_the_batch_halves_when_memory_runs_out(threads, message):
    def work(rows):
        if len(rows) > 4 and rows.max() > 20:
            raise RuntimeError(message)
        return {"twice": 2 * rows}

    found = Method(work, 16, threads, fixed=True).on(np.arange(50))
    assert found["twice"].tolist() == list(range(0, 100, 2))


def test_a_single_row_that_does_not_fit():
    def never(rows):
        raise MemoryError

    with pytest.raises(DeepStateError, match="single row"):
        Method(never, 16, 3, fixed=True).on(np.arange(50))
    assert not is_out_of_memory(ValueError("Incompatible shapes"))
