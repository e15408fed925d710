"""Gaussian algebra: arrays in, arrays out.

Importing this package switches JAX to float64, which the solvers need, and gives JAX a persistent
compilation cache unless it has one.
"""

import os

import jax
from platformdirs import user_cache_path

# This lets XLA fuse the Kalman filter's loop over rows into one kernel, which halves its time. It
# cannot be set for one function alone. XLA ignores it if it does not know it, or has started.
if "xla_backend_extra_options" not in (_flags := os.environ.get("XLA_FLAGS", "")):
    _fuse = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=200000"
    os.environ["XLA_FLAGS"] = f"{_flags} {_fuse}".strip()

jax.config.update("jax_enable_x64", True)
if jax.config.values["jax_compilation_cache_dir"] is None:
    jax.config.update("jax_compilation_cache_dir", str(user_cache_path("bayesaq") / "jax"))
if jax.config.values["jax_persistent_cache_min_compile_time_secs"] == 1:  # JAX's default
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
