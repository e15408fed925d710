import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import bayesaq as aq
from bayesaq.algebra.kernels.base import ExactMatern, matern_correlation, realise_product
from bayesaq.algebra.kernels.splines import OctaveGrid
from bayesaq.algebra.kernels.temporal import Autoregression, Walk
from bayesaq.algebra.keyed import combine, normals
from bayesaq.algebra.mixtures import Mixture
from bayesaq.algebra.selected_inverse import selected_inverse
from bayesaq.algebra.solvers.kalman import Kalman
from bayesaq.algebra.solvers.system import Block, Layout, System
from bayesaq.engines.separable.grid import PlacesByTimes
from bayesaq.programs.response import Response

seeds = st.integers(0, 10**6)


def test_keyed_normals_are_normal_and_unrelated():
    values = normals(combine(7, np.arange(600)[:, None], np.arange(600)))
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    for other in (np.roll(values, 1, 0), np.roll(values, 1, 1), values.T):
        assert abs(np.mean(values * other)) < 0.01


@given(seeds, st.integers(0, 6))
def test_a_spline_on_octaves_reproduces_a_cubic(seed, bits):
    rng, grid = np.random.default_rng(seed), OctaveGrid(-3, 2, bits)
    cubic, x = np.polynomial.Polynomial(rng.normal(size=4)), rng.uniform(0, 5, 50)
    found = grid.evaluate(grid.cubics(cubic(grid.knots), cubic.deriv()(grid.knots)), x)
    assert_allclose(found, cubic(x.clip(1 / 8, 4)), atol=1e-10)


def test_matern_correlation_is_the_bessel_form():
    xy = np.column_stack([np.append(0, np.geomspace(1e-9, 1e4, 500)), np.zeros(501)])
    assert_allclose(matern_correlation(xy[:, 0], 30.0), oracle.matern(xy, 30)[0], atol=1e-9)


@pytest.mark.parametrize(("nu", "exact"), [(0.5, oracle.exponential), (1.0, oracle.matern)])
def test_fourier_features_have_the_variogram_down_to_short_distances(nu, exact):
    places = np.array([0, 0.05, 0.5j, 3 + 4j, 20, -60j])
    parts = [(ExactMatern(nu), 30.0, places)]
    draws = np.hstack([realise_product(parts, combine(k, np.arange(250)), k) for k in range(32)])
    expected = 2 - 2 * exact(np.column_stack([places.real, places.imag]), 30)[0]
    assert_allclose(((draws - draws[0]) ** 2).mean(axis=1), expected, rtol=0.07)


ANCHORS = np.array([0, 1, 2, 4.5, 9, 10])
TIMES = np.array([-40, -2.25, 0, 3, 4.5, 10, 11, 37.5])


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Autoregression(10), oracle.ar1(TIMES, 0.93)),
        (Walk(1, ANCHORS), oracle.walk(TIMES, ANCHORS, 1)),
        (Walk(2, ANCHORS), oracle.walk(TIMES, ANCHORS, 2)),
    ],
)
def test_paths_have_their_covariance_and_one_value_at_each_time(kernel, expected):
    assert_allclose(kernel.between(TIMES, TIMES)(0.93), expected, atol=1e-8)
    keys = combine(1, np.arange(20_000))
    paths = realise_product([(kernel, 0.93, TIMES)], keys, 0)
    sd = np.sqrt(np.diag(expected))
    assert np.abs((np.cov(paths) - expected) / np.outer(sd, sd)).max() < 0.04
    for k in (0, 3, 7):
        assert_allclose(
            realise_product([(kernel, 0.93, TIMES[[k]])], keys, 0)[0], paths[k], 1e-9, 1e-9
        )


@pytest.mark.parametrize(("order", "sd"), [(1, 0.05), (2, 1e-3)])
def test_a_walk_stays_exact_over_a_long_record(order, sd):
    times = np.arange(1500.0)
    values = np.random.default_rng(0).normal(size=(1500, 1))
    layout = Layout(times, [Block(1, np.zeros(1500, int), np.ones(1500), Walk(order, times))])
    system = System([np.array([[sd**2]])], [], np.ones(1500))
    reduced = Kalman.plan(layout).reduce(system, values)
    covariance = sd**2 * oracle.walk(times, times, order) + np.eye(1500)
    assert_allclose(reduced.log_determinant, np.linalg.slogdet(covariance)[1], rtol=1e-7)
    assert_allclose(reduced.gram, values.T @ np.linalg.solve(covariance, values), rtol=1e-7)


def test_selected_inverse_on_a_mesh_in_two_pieces():
    mesh = aq.Mesh.build(oracle.network(), max_edge=8, offset=(2, 10))
    one = mesh.stiffness + sparse.diags_array(0.01 * mesh.lumped_mass)
    matrix = sparse.block_diag([one, 2 * one], format="csr")
    rows, columns = matrix.nonzero()
    expected = np.linalg.inv(matrix.toarray())[rows, columns]
    assert_allclose(selected_inverse(sparse.csr_array(matrix), rows, columns), expected, 1e-9)


@given(seeds, st.floats(0, 3), st.floats(0, 1.5), st.sampled_from([1e-4, 0.025, 0.5, 0.9]))
def test_mixture_quantiles_invert_the_distribution(seed, apart, uneven, probability):
    rng = np.random.default_rng(seed)
    mixture = Mixture(apart * rng.normal(size=(32, 3)), np.exp(uneven * rng.normal(size=(32, 3))))
    for row, found in enumerate(mixture.quantiles([probability])[0]):
        each = stats.norm(mixture.means[:, row], mixture.sds[:, row])
        exact = optimize.brentq(lambda x, f=each: f.cdf(x).mean() - probability, -1e4, 1e4)
        assert abs(found - exact) < 0.01 * np.sqrt(each.var().mean() + each.mean().var())


@pytest.mark.parametrize("transform", [None, "log", "sqrt"])
def test_back_transformed_moments_match_quadrature(transform):
    response = Response("y", transform, 0.5 if transform else 0)
    mixture = Mixture(np.array([[0.2, 3.0], [-0.4, 2.5]]), np.array([[0.5, 0.3], [0.9, 0.4]]))
    z = np.linspace(-10, 10, 200_001)[:, None, None]
    values, weights = response.back(mixture.means + mixture.sds * z), stats.norm.pdf(z) * 1e-4 / 2
    mean = (weights * values).sum(axis=(0, 1))
    sd = np.sqrt((weights * (values - mean) ** 2).sum(axis=(0, 1)))
    assert_allclose(response.moments(mixture), [mean, sd], rtol=1e-7)
    for threshold in (-2, -0.5, 1):
        expected = (weights * (values > threshold)).sum(axis=(0, 1))
        assert_allclose(response.above(mixture, threshold), expected, atol=1e-4)


@given(
    seeds, st.integers(0, 6), st.integers(0, 3), st.integers(0, 3), st.sampled_from([1, 9, 7000])
)
def test_moments_on_a_grid_are_those_of_each_row(seed, size, shared, local, places):
    rng, times, width = np.random.default_rng(seed), 3, size + shared + local
    loadings, means = rng.normal(size=(size, places)), rng.normal(size=(times, width))
    roots = rng.normal(size=(times, width, width))
    fixed = rng.normal(size=(times, places, shared + local))
    fixed[:, :, :shared] = fixed[:, :1, :shared]
    fixed = fixed[:, :, rng.permutation(shared + local)]
    rows = np.concatenate([np.broadcast_to(loadings.T, (times, places, size)), fixed], axis=2)
    mean, variance = PlacesByTimes(fixed).moments(loadings, means, roots @ roots.mT)
    assert_allclose(mean, np.einsum("tpk,tk->tp", rows, means), atol=1e-12)
    assert_allclose(variance, ((rows @ roots) ** 2).sum(axis=2), atol=1e-10)
