"""BLAS keeps to one thread in long work, and jobs within jobs share the cores."""

import os
import re

import jax
import scipy.linalg  # noqa: F401
from internals import engine_of
from threadpoolctl import ThreadpoolController

import bayesaq as aq
from bayesaq.algebra.vecchia import factor
from bayesaq.engines.blocks import conditional
from bayesaq.programs.running import replay, starts
from bayesaq.runtime import progress, resources


def test_blas_has_one_thread_in_long_work_and_its_own_number_after():
    pools = ThreadpoolController().select(user_api="blas")

    def counts(*_):
        return {each["num_threads"] for each in pools.info()}

    with pools.limit(limits=2):
        assert progress.silenceable(lambda *, progress=True: counts())() == {1}
        assert list(resources.threaded(counts, range(3), 2)) == [{1}] * 3
        assert counts() == {2}


def test_jobs_within_jobs_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)

    def inner(_):
        return resources.workers_for(1)

    for jobs, left in ((1, 8), (2, 4), (3, 2), (20, 1)):
        assert list(resources.threaded(inner, range(jobs), inner(0))) == [left] * jobs


def test_the_block_engine_gives_lapack_one_matrix_at_a_time():
    """Two threads that each gave it a batch would wait for each other for ever, under JAX 0.10."""
    model = aq.Model("pm10 ~ exponential():ar1(year)", aq.simulate.study(100, 40).monitors)
    own = engine_of(model, "blocks").arrangement
    design, blocks = own.on_device[0], own.blocks(32)
    covariance = own.covariance(replay(model.program, starts(model.program)))
    assert blocks.own.shape[1] > 1

    def passes():
        spread, residuals = jax.numpy.eye(covariance.size), jax.numpy.zeros(len(design.columns))
        return (
            factor.whitening_of(design, blocks, covariance, float),
            factor.leave_one_out(design, blocks, covariance, spread, residuals),
            conditional._roots.__wrapped__(design, covariance, blocks.own[0]),
        )

    text = str(jax.make_jaxpr(passes)())
    shapes = re.findall(r"f\d+\[([\d,]+)\] = (?:cholesky|triangular_solve)", text)
    assert {shape.count(",") for shape in shapes} == {1}
