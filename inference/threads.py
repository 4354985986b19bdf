"""Shares work on slices between the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba


def in_slabs(work: Callable[[int, int], object], slice_count: int, slab: int = 8) -> None:
    """Call `work(first, stop)` for runs of slices. It must release the GIL to gain anything."""

    def run(first: int) -> None:
        work(first, min(first + slab, slice_count))

    # Numba's setting respects CPU affinity, and NUMBA_NUM_THREADS lowers it.
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        list(pool.map(run, range(0, slice_count, slab)))
