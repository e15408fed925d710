"""Progress bars and notes, on standard error, and the one switch that silences them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from importlib.util import find_spec
from inspect import signature
from time import monotonic
from typing import ParamSpec, TypeAlias, TypeVar

from rich import progress
from rich.console import Console

from bayesaq.runtime.resources import one_blas_thread

_DELAY = 1.0
_LOG_INTERVAL = 15.0
#: Reports some more work as done.
Advance: TypeAlias = Callable[[float], None]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_silent = ContextVar("silent", default=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence every progress bar and note in a ``with`` block. Warnings are still given.

    This is ``progress=False`` for all the calls in the block. It also reaches work that takes no
    arguments, such as the first use of ``fit.idata``.
    """
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def silenceable(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mark long work. Its keyword ``progress``, if false, silences it, and BLAS has one thread."""
    default = signature(function).parameters["progress"].default

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with nullcontext() if keywords.get("progress", default) else quiet(), one_blas_thread():
            return function(*arguments, **keywords)

    return call


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    if not _silent.get():
        Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


def duration(seconds: float) -> str:
    """``'40 seconds'``, ``'3 minutes'`` or ``'2 hours'``."""
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


@contextmanager
def bar(title: str, total: int | None) -> Iterator[Advance]:
    """Yield a function that advances a bar. Quick work shows nothing, and a log gets few lines."""
    console, silent = Console(stderr=True), _silent.get()
    live = console.is_terminal or (console.is_jupyter and find_spec("ipywidgets") is not None)
    display = progress.Progress(console=console, transient=True, auto_refresh=False)
    task = display.add_task(title, total=total)
    due = monotonic() + (_DELAY if live else _LOG_INTERVAL)

    def advance(amount: float) -> None:
        nonlocal due
        display.advance(task, amount)
        done = display.tasks[0]
        if done.total and done.completed > done.total:  # The total was an estimate, and too low.
            display.update(task, total=1.25 * done.completed)
        if silent or monotonic() < due:
            return
        due = monotonic() + (0.2 if live else _LOG_INTERVAL)
        if live:
            display.start()
            display.refresh()
        else:
            note(f"{title}: {done.percentage:.0f}%" if total else f"{title}: step {done.completed}")

    try:
        yield advance
    finally:
        if display.live.is_started:
            display.stop()
