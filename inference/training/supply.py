"""Keeps the trainer fed: processes draw examples, and batches are picked from the newest."""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np

from inference.processes import end_with_parent
from inference.volume import Array

Example = tuple[Array, Array]

_KEPT_BYTES = 2**31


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


def batches(
    examples: Iterable[Example], batch_size: int, uses: int, rng: np.random.Generator
) -> Iterator[Example]:
    """Learning is faster than drawing, so each example is picked `uses` times on average.

    Many are kept to pick from, or a network would end up fitted to the last few animals.
    """
    newest: deque[Example] = deque()
    credit = -4 * uses * batch_size  # so that the first batches have some choice
    for count, example in enumerate(examples):
        newest.append(example)
        # Early in a run, the first few examples would otherwise be picked again and again.
        while len(newest) > min(count // 2 + 1, _KEPT_BYTES / sum(a.nbytes for a in example)):
            newest.popleft()
        credit += uses
        while credit >= batch_size:
            credit -= batch_size
            chosen = rng.integers(len(newest), size=batch_size)
            images, targets = zip(*(newest[index] for index in chosen), strict=True)
            yield np.stack(images), np.stack(targets)
