"""Compiled JAX programs: how long they stay loaded, their cache on disk, and forked processes.

A loaded program holds a hundred or more of the 65,530 memory mappings that Linux allows a process,
and ``jax.jit`` keeps one for every shape of its arguments. `Jitted` keeps few, by the 2Q policy of
Johnson and Shasha (1994, "2Q: a low overhead high performance buffer management replacement
algorithm", VLDB). A new program stays until the function needs another. One that is needed again
after that joins a short list of the most recently used, so sizes that alternate are traced twice
at most.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import update_wrapper, wraps
from pathlib import Path
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import jax

from bayesaq.errors import InputError

Result = TypeVar("Result")

#: Programs are small, so they compile sooner in a few parts than in the usual 32.
QUICK_COMPILATION: dict[str, object] = {"xla_cpu_parallel_codegen_split_count": 4}
if jax.__version_info__ < (0, 11):  # The older emitters compile in half the time, and run as fast.
    QUICK_COMPILATION["xla_cpu_use_fusion_emitters"] = False
#: How many recurring programs stay loaded, of all functions together.
_MOST_RECURRING = 32

_recurring: OrderedDict[object, None] = OrderedDict()
_lock = threading.Lock()
_forked_from_jax = False


class Jitted(Generic[Result]):
    """``jax.jit``, but it unloads the programs for sizes that do not recur.

    Arguments that are passed by keyword are static.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        compiler_options: Mapping[str, object] = QUICK_COMPILATION,
    ) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, dict(compiler_options) or None
        self._loaded = WeakValueDictionary[Hashable, Callable[..., Result]]()
        self._seen: set[int] = set()  # Hashes, since a signature may refer to large arrays.
        # These references alone keep a new program loaded: the latest, and each thread's latest.
        self._latest: dict[Hashable, Callable[..., Result]] = {}
        self._thread = threading.local()

    def __call__(self, *arguments: object, **static: Hashable) -> Result:
        _refuse_if_forked()
        leaves, structure = jax.tree.flatten(arguments)
        variant = tuple(static.items())
        signature = variant, structure, *[getattr(leaf, "shape", ()) for leaf in leaves]
        with _lock:
            program = self._loaded.get(signature)
            if program is None:
                program = self._loaded[signature] = self._new_program(static)
                if hash(signature) in self._seen:
                    _recurring[program] = None
                self._seen.add(hash(signature))
            if program in _recurring:
                _recurring.move_to_end(program)
                if len(_recurring) > _MOST_RECURRING:
                    _recurring.popitem(last=False)
            self._latest[variant] = self._thread.latest = program
        return program(*arguments)

    def _new_program(self, static: Mapping[str, Hashable]) -> Callable[..., Result]:
        """JAX keeps compiled code for as long as its function lives, so each gets a new one."""

        @wraps(self._function, updated=())
        def function(*arguments: object) -> Result:
            return self._function(*arguments, **static)

        return jax.jit(function, compiler_options=self._options)


def _refuse_if_forked(*event: object, **details: object) -> None:
    if _forked_from_jax:
        raise InputError(
            "This process was forked from one that had used JAX, as any model does, and JAX would "
            'hang here. Start the workers with multiprocessing.get_context("spawn"), or use '
            "bayesaq.fit_each."
        )


def _note_fork() -> None:
    """A forked process has none of JAX's threads, and would wait for them for ever."""
    global _forked_from_jax
    if getattr(xla_bridge, "_backends", None) and not _forked_from_jax:
        _forked_from_jax = True
        # JAX records an event as it starts to compile, even for a single array operation.
        jax.monitoring.register_scalar_listener(_refuse_if_forked)


def _read_or_discard_entry(
    cache_key: str, *arguments: object, **options: object
) -> tuple[object, int | None]:
    """JAX never overwrites an entry of its cache, so it would warn of a damaged one for ever."""
    try:
        return _read_entry(cache_key, *arguments, **options)
    except Exception:  # Which kind depends on the damage, and on JAX's choice of compression.
        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        (folder / f"{cache_key}-cache").unlink(missing_ok=True)
        return None, None


# Both guards need private names of JAX. A release that drops one loses that guard and no more.
with suppress(ImportError, AttributeError):
    from jax._src import compilation_cache

    _read_entry = compilation_cache.get_executable_and_time
    compilation_cache.get_executable_and_time = _read_or_discard_entry

with suppress(ImportError):
    from jax._src import xla_bridge

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)
