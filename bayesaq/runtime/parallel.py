"""Independent jobs, on this machine's cores or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from bayesaq.errors import InputError
from bayesaq.runtime.resources import Item, Result, one_blas_thread, threaded, workers_for

if TYPE_CHECKING:
    from distributed import Client, Future

#: A Dask scheduler's address, or its client. None stands for this machine's cores.
Scheduler: TypeAlias = "str | Client | None"
_CONNECTION_SECONDS = 20


@contextmanager
def connected(scheduler: Scheduler) -> Iterator["Client | None"]:
    """A Dask client, from itself or from its scheduler's address. None stays None."""
    if not isinstance(scheduler, str):
        if scheduler is not None and not hasattr(scheduler, "scheduler_info"):
            raise InputError(
                f"scheduler is {scheduler!r}; give an address such as 'tcp://host:8786', or a "
                "Client."
            )
        yield scheduler
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs the extra: pip install '.[cluster]'.") from None
    try:
        client = Client(scheduler, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield client


def _call(work: Callable[[Item], Result], item: Item) -> Result:
    with one_blas_thread():
        return work(item)


def _on_cluster(
    work: Callable[[Item], Result], items: Iterable[Item], client: "Client"
) -> Iterator[Result]:
    from dask.delayed import delayed

    if not client.nthreads():
        raise InputError("The Dask scheduler has no worker. Start some with `dask worker ADDRESS`.")
    # As a task's result, and not scattered data, the work outlives the workers that hold it.
    shared = client.compute(delayed(work, traverse=False))
    begun: deque[Future] = deque()
    window = 3 * sum(client.nthreads().values())
    try:
        for item in items:
            begun.append(client.submit(_call, shared, item, pure=False))
            if len(begun) > window:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        client.cancel([*begun, shared])


def each(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    scheduler: Scheduler = None,
    memory: float = 3e8,
) -> Iterator[Result]:
    """Like ``map``, in parallel. Only a few items and results are held at once.

    Parameters
    ----------
    work, items
        A function, and the argument of each job. Results come in their order.
    scheduler
        A Dask scheduler's address, or a client. By default, threads on this machine.
    memory
        The bytes that one job takes, which may limit how many threads run.
    """
    with connected(scheduler) as client:
        if client is not None:
            yield from _on_cluster(work, items, client)
            return
        yield from threaded(work, items, workers_for(memory))
