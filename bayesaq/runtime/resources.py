"""The machine's memory and threads.

The threads of BLAS spin while they wait, so on a busy machine they can take five times the work of
one. BLAS is therefore kept to one thread, and the cores share independent jobs instead.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from bayesaq.errors import InputError

_MOST_WORKERS = 16
Item = TypeVar("Item")
Result = TypeVar("Result")
#: How many workers the job in this thread shares the cores with, itself included.
_sharing = ContextVar("sharing", default=1)


def memory_limit() -> float:
    """The bytes that a job may use: the machine's memory, or its container's if that is less."""
    container = Path("/sys/fs/cgroup/memory.max")
    stated = container.read_text().strip() if container.exists() else "max"
    return min(psutil.virtual_memory().total, float(stated.replace("max", "inf")))


def check_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that would not fit in memory."""
    if needed > 0.8 * memory_limit():
        raise InputError(
            f"{job} needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{memory_limit() / 1e9:,.0f} GB. {remedy}"
        )


class BoundedCache:
    """Keeps costly results by key. Threads wait for one that is being computed.

    A full cache is emptied, since the work has then moved on. A pickled one starts empty.

    Parameters
    ----------
    capacity
        In bytes. Only arrays count, alone or in a tuple.
    """

    def __init__(self, capacity: float) -> None:
        self._capacity, self._used, self._guard = capacity, 0, Lock()
        #: Each entry's list is empty until its result is ready.
        self._entries: dict[Hashable, tuple[Lock, list]] = {}

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return BoundedCache, (self._capacity,)

    def __call__(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        with self._guard:
            if key not in self._entries and self._used > self._capacity:
                self._entries, self._used = {}, 0
            lock, slot = self._entries.setdefault(key, (Lock(), []))
        with lock:
            if not slot:
                result = compute()
                slot.append(result)
                parts = result if isinstance(result, tuple) else [result]
                self._used += sum(getattr(part, "nbytes", 0) for part in parts)
        return slot[0]


@cache
def _pools(with_scipy: bool) -> ThreadpoolController:
    """Those of the libraries that are loaded. SciPy has a BLAS of its own, and may come late."""
    return ThreadpoolController()


def _after_fork() -> None:
    """A forked process lacks OpenMP's threads, and LightGBM or scikit-learn would wait for them."""
    global _forked
    _forked = True
    ThreadpoolController().limit(limits=1, user_api="openmp")


def is_forked() -> bool:
    """Whether this process is a fork, in which a library's pool of threads may be dead."""
    return _forked


_forked = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


_LIMIT_LOCK = Lock()
_blas_limit = ExitStack()
_limit_holders = 0
_limited: ThreadpoolController | None = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, until the last of any threads that ask has finished."""
    global _limit_holders, _limited
    with _LIMIT_LOCK:
        pools = _pools("scipy.linalg.blas" in sys.modules)
        if not _limit_holders or pools is not _limited:
            _blas_limit.enter_context((_limited := pools).limit(limits=1, user_api="blas"))
        _limit_holders += 1
    try:
        yield
    finally:
        with _LIMIT_LOCK:
            _limit_holders -= 1
            if not _limit_holders:
                _blas_limit.close()


def workers_for(memory: float) -> int:
    """How many jobs to run at once, if each takes so many bytes. Jobs within jobs get a share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    most = min(cores or 1, _MOST_WORKERS, 0.3 * memory_limit() / memory)
    return max(int(most / _sharing.get()), 1)


def threaded(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 4
) -> Iterator[Result]:
    """Like ``map``, on threads. An error or an interrupt cancels what has not begun.

    Items and results may be large, so each worker runs at most so many ``ahead`` of their use.
    """
    items = iter(items)
    first = deque(islice(items, workers if workers > 1 else 0))
    if (busy := len(first)) < 2:
        yield from map(work, chain(first, items))
        return
    pool, begun = ThreadPoolExecutor(workers), deque[Future[Result]]()

    def run(item: Item) -> Result:
        _sharing.set(_sharing.get() * busy)
        return work(item)

    with one_blas_thread():  # Here, since threadpoolctl heeds only one thread.
        try:
            for item in chain((first.popleft() for _ in range(busy)), items):
                begun.append(pool.submit(copy_context().run, run, item))  # So `quiet` holds there.
                if len(begun) > ahead * workers:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def after_the_first(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """Like `threaded`, but the first item goes alone, so that it compiles what all will share."""
    yield from map(work, items[:1])
    yield from threaded(work, items[1:], workers)
