"""Keeps the trainer fed: processes draw examples, and batches are picked from the newest."""

import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from psutil import virtual_memory

from inference.processes import end_with_parent
from inference.volume import Array

Example = tuple[Array, Array]

_KEPT_BYTES = 2**31
_SHIFT_VOXELS = 4
_GATHERING_THREADS = 3


def _prepare_worker() -> None:
    end_with_parent()
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]


@contextmanager
def drawing_pool(workers: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=_prepare_worker)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def drawn(
    pool: Executor, draw: Callable[[np.random.Generator], Any], seed: Sequence[int], ahead: int
) -> Iterator[Any]:
    """Start drawing at once, and return what is drawn, in an order that only the seed decides."""
    jobs = (pool.submit(draw, np.random.default_rng([*seed, n])) for n in itertools.count())
    pending = deque(itertools.islice(jobs, ahead))

    def results() -> Iterator[Any]:
        for job in jobs:
            pending.append(job)
            yield pending.popleft().result()

    return results()


class _Stock:
    """Many examples to pick from, or a network would end up fitted to the last few animals."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.count = most_bytes, 0
        self.newest: deque[Example] = deque()

    def add(self, example: Example) -> None:
        self.newest.append(example)
        # Early in a run, the first few examples would otherwise be picked again and again.
        most = min(self.count // 2 + 1, self.most_bytes / sum(part.nbytes for part in example))
        while len(self.newest) > most:
            self.newest.popleft()
        self.count += 1

    def allows(self, picks: int, batch_size: int, uses: int) -> bool:
        """A few batches' worth are kept back, so that the first batches have some choice."""
        return (self.count - 4 * batch_size) * uses >= picks

    def pick(self, batch_size: int, shifted: bool, rng: np.random.Generator) -> Example:
        newest = list(self.newest)
        chosen = [newest[index] for index in rng.integers(len(newest), size=batch_size)]
        images, targets = map(np.stack, zip(*chosen, strict=True))
        if not shifted:
            return images, targets
        shift = rng.integers(-_SHIFT_VOXELS, _SHIFT_VOXELS, 3, endpoint=True)
        return np.roll(images, shift, (1, 2, 3)), np.roll(targets, shift, (1, 2, 3))


def batches(
    examples: Iterable[Example], batch_size: int, uses: int, rng: np.random.Generator
) -> Iterator[Example]:
    """Learning is faster than drawing, so each example is picked `uses` times on average."""
    stock, picks = _Stock(_KEPT_BYTES), batch_size
    for example in examples:
        stock.add(example)
        while stock.allows(picks, batch_size, uses):
            picks += batch_size
            yield stock.pick(batch_size, False, rng)


def batches_for_gpu(
    examples: Iterable[Example], batch_size: int, uses: int, shifted: bool, rng: np.random.Generator
) -> Iterator[Example]:
    """Draw, gather and learn all at once, so that `uses` is only a limit and no seed repeats it.

    With so many uses, more examples are kept, and volumes can be `shifted` anew each time.
    """
    stock = _Stock(virtual_memory().total // 4)
    threads = ThreadPoolExecutor(1 + _GATHERING_THREADS)
    filling = threads.submit(deque, map(stock.add, examples), 0)
    gathering: deque[Future[Example]] = deque()
    for picks in itertools.count(batch_size, batch_size):
        while not (filling.done() or stock.allows(picks, batch_size, uses)):
            time.sleep(0.005)
        if filling.done():
            filling.result()
            return
        gathering.append(threads.submit(stock.pick, batch_size, shifted, rng.spawn(1)[0]))
        if len(gathering) > _GATHERING_THREADS:
            yield gathering.popleft().result()
