"""BLAS keeps to one thread in long work, and jobs within jobs share the cores."""

import os

import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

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
