"""The machine's memory and threads."""

from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import psutil
from threadpoolctl import ThreadpoolController

from bayesaq.errors import InputError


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


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def blas_threads(size: int) -> AbstractContextManager[object]:
    """Keep BLAS to one thread for matrices so small that more threads would only spin."""
    return _pools().limit(limits=1 if size < 600 else None, user_api="blas")
