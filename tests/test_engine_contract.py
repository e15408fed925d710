"""The contract of `Engine` and `Conditional`: each engine, on each term that it takes.

All is checked against the dense oracle, which shares no code with the package.
"""

from functools import cache, partial

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from internals import engine_of, log_likelihood, query_of, set_thresholds, thresholds
from numpy.testing import assert_allclose
from numpyro.distributions import Normal
from scipy import sparse

import bayesaq as aq
from bayesaq.algebra.solvers import kalman
from bayesaq.engines.base import DrawBatch
from bayesaq.engines.select import ENGINES
from bayesaq.model import preparing
from bayesaq.programs.running import replay, starts

DATA = oracle.network().assign(height=lambda rows: rows["x"] - 480, limit=-1e3)
NEW = oracle.new_rows(DATA).assign(height=lambda rows: rows["x"] - 480)
BOTH = pd.concat([DATA, NEW], ignore_index=True)
XY, T, U = BOTH[["x", "y"]].to_numpy(), BOTH["t"].to_numpy(), BOTH["u"].to_numpy()
CENTRED = T - np.unique(DATA["t"]).mean()
MESH = aq.Mesh.build(DATA, max_edge=5, offset=(12, 60))
on_mesh = cache(partial(oracle.on_mesh, MESH, XY))


def field(p, name="matern"):
    return on_mesh(p[f"{name}_range"])


def walk(order):
    return oracle.walk(T, DATA["t"], order)


def sds(slope, covariate):
    """Of a field whose log sd is linear in a covariate, for each pair of rows."""
    training = DATA[covariate]
    own = np.exp(slope * (BOTH[covariate] - training.mean()) / training.std(ddof=0))
    return np.outer(own, own)


# Each formula, with the covariance of each of its terms at an sd of one.
CASES = {
    "rw1(t) + matern():ar1(t)": lambda p: {
        "rw1": walk(1),
        "matern": field(p) * oracle.ar1(T, p["matern_rho"]),
    },
    "spacetime(t)": lambda p: {
        "rw1": walk(1),
        "static": field(p),
        "matern": field(p) * oracle.ar1(T, p["matern_rho"]),
        "site": oracle.same(BOTH["site"]),
        "drift": oracle.same(BOTH["site"]) * oracle.ar1(T, p["matern_rho"]),
    },
    "rw2(t) + exponential():iid(t) + iid(kind)": lambda p: {
        "rw2": walk(2),
        "exponential": oracle.exponential(XY, p["exponential_range"]) * oracle.same(T),
        "iid": oracle.same(BOTH["kind"]),
    },
    "u:matern() + iid(site):rw1(t) + u:ar1(t)": lambda p: {
        "u_matern": field(p, "u_matern") * np.outer(U, U),
        "iid": oracle.same(BOTH["site"]) * walk(1),
        "u_ar1": oracle.ar1(T, p["u_ar1_rho"]) * np.outer(U, U),
    },
    "matern():rw2(t) + ar1(season) + kind:iid(site)": lambda p: {
        "matern": field(p)
        * (walk(2) + np.outer(CENTRED, CENTRED) * (p["matern_slope_sd"] / p["matern_sd"]) ** 2),
        "ar1": oracle.ar1(BOTH["season"].to_numpy(), p["ar1_rho"]),
        "kind_iid": oracle.same(BOTH["kind"]) * oracle.same(BOTH["site"]),
    },
    "matern() + iid(site):iid(kind)": lambda p: {
        "matern": field(p),
        "iid": oracle.same(BOTH["site"]) * oracle.same(BOTH["kind"]),
    },
    "ar1(t) + matern(sd_by=height):ar1(t)": lambda p: {
        "ar1": oracle.ar1(T, p["ar1_rho"]),
        "matern": field(p)
        * sds(p["matern_sd_by_height"], "height")
        * oracle.ar1(T, p["matern_rho"]),
    },
    "matern(nu=1.5, sd_by=u + height)": lambda p: {
        "matern": oracle.shaped(XY, p["matern_range"], 1.5, 1, 0)
        * (1 - 1e-6 * (1 - oracle.same(BOTH["site"])))
        * sds(p["matern_sd_by_u"], "u")
        * sds(p["matern_sd_by_height"], "height")
    },
    "matern()": lambda p: {"matern": field(p)},
    "1": lambda p: {},
}
PANEL = ["rw1(t) + matern():ar1(t)", "spacetime(t)", "ar1(t) + matern(sd_by=height):ar1(t)"]
#: What each engine takes. Under a detection limit that no reading is near, expectation propagation
#: is exact.
TAKES = {
    "dense": list(CASES),
    "kalman": list(CASES),
    "blocks": list(CASES),
    "local blocks": [terms for terms in CASES if terms.count("(") > 1 or "sd_by" in terms][1:],
    "panel": PANEL,
    "sparse": ["matern()"],
    "propagation": ["spacetime(t)", "matern():rw2(t) + ar1(season) + kind:iid(site)"],
    "blocks under propagation": ["spacetime(t)"],
}
#: So few rows are all each other's neighbours. Local blocks have no tables and no exact solves.
SIZES = {
    "blocks": {"block_pass_seconds": 0},
    "local blocks": {"block_rows": 48, "most_tabled": 0},
}

#: In sds: the error of a mean, of a covariance, and of an sd, which the panel partly simulates.
SLACK = {"panel": (2e-3, 1e-2, 0.03), "propagation": (2e-3, 2e-3, 2e-3)}
SLACK |= {
    "blocks": (1e-4,) * 3,
    "local blocks": (1e-6,) * 3,
    "blocks under propagation": (2e-3,) * 3,
}
every_pair = pytest.mark.parametrize(
    ("engine", "terms"),
    [
        pytest.param(engine, terms, marks=() if terms == taken[0] else pytest.mark.long)
        for engine, taken in TAKES.items()
        for terms in taken
    ],
)


@cache
def build(terms, fixed, likelihood="normal"):
    formula = f"z ~ u + offset(base) + {terms}".replace("1(t)", "1(t, step=1)")
    formula = formula.replace("2(t)", "2(t, step=1)").replace("time(t)", "time(t, step=1)")
    priors = {"Intercept": Normal(1.0, 2.0), "u": Normal(-0.5, 0.7)}
    if terms.startswith("rw2"):
        priors["rw2_slope"] = Normal(0.1, 0.3)
    options = {"mesh": MESH, "weights": "w", "likelihood": likelihood}
    names = aq.Model(formula, DATA, priors=priors, **options).program.hyperparameters
    usual = {"range": 45.0, "rho": 0.7}
    values = {n: usual.get(n.rsplit("_")[-1], 0.3) * (1 + i / 30) for i, n in enumerate(names)}
    return aq.Model(formula, DATA, priors=priors | (values if fixed else {}), **options), values


def name_of(engine):
    return "blocks" if "blocks" in engine else None if engine == "propagation" else engine


@cache
def fitted(engine, terms):
    """The fit at known hyperparameters, with the oracle's mean and covariance of the new rows."""
    model, values = build(terms, True, "censored(limit)" if "propagation" in engine else "normal")
    with thresholds(**SIZES.get(engine, {})):
        fit = model.fit(engine=name_of(engine))
    return fit, *truth(terms, values)[1:]


def prior(terms, p):
    """The mean and covariance of the predictor at all rows, with that of each term."""
    parts = {name: p[f"{name}_sd"] ** 2 * each for name, each in CASES[terms](p).items()}
    mean = 1 - 0.5 * U + BOTH["base"].to_numpy()
    covariance = 4 + 0.49 * np.outer(U, U) + sum(parts.values())
    if "rw2" in parts:
        mean, covariance = mean + 0.1 * CENTRED, covariance + 0.09 * np.outer(CENTRED, CENTRED)
    return mean, covariance, parts


def truth(terms, p, part=None):
    mean, covariance, parts = prior(terms, p)
    noise = p["noise_sd"] ** 2 / DATA["w"].to_numpy()
    return oracle.condition(mean, covariance, noise, DATA["z"].to_numpy(), parts.get(part))


def true_gradient(terms, values):
    def slope(name, at):
        ahead, behind = (truth(terms, values | {name: at * k})[0] for k in (1.0001, 0.9999))
        return (ahead - behind) / (2e-4 * at)

    return np.array([slope(name, at) for name, at in values.items()])


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_takes_what_is_listed_and_says_why_not(engine):
    for terms in CASES:
        model = build(terms, False)[0]
        if terms in TAKES[engine]:
            assert model.plan(engine=engine).engine == engine
        else:
            with pytest.raises(aq.InputError, match=f"{engine} engine cannot take.*It takes"):
                model.plan(engine=engine)


def check_objective(engine, terms):
    model, values = build(terms, False, "censored(limit)" if "propagation" in engine else "normal")
    expected, run = true_gradient(terms, values), partial(replay, model.program)
    with thresholds(**SIZES.get(engine, {})):
        made = None if engine == "propagation" else engine_of(model, name_of(engine))
    if engine == "panel" or "blocks" in engine:
        score = made.score(seed=0)
        score.move(
            run(values), [run(values | {n: x + 1e-5}) for n, x in values.items()], 1e-5, 1e-8
        )
        count = 4000 if engine == "panel" else 1600
        errors = (score.gradient(count) - expected) / np.sqrt(np.diag(score.information(1e-6)))
        assert np.abs(errors).max() < (1e-2 if engine == "local blocks" else 0.12)
    if "blocks" in engine:
        assert_allclose(made.log_likelihood(run(values)), truth(terms, values)[0], atol=0.01)
    if engine == "panel" or ("blocks" in engine and terms != "spacetime(t)") or "under" in engine:
        return
    if engine == "propagation":
        made = preparing.engine_of(model.specification, model.plan())
        function, slack = made._starting_at(run(values)).likelihood().function, (1e-3, 1e-2)
    else:
        function = made.likelihood().function
        slack = (0.05, 0.3) if engine == "sparse" else (1e-6, 1e-5)  # Its lattice interpolates.
    once = {"xla_backend_optimization_level": 0}  # One call does not repay an optimiser.
    both = jax.jit(jax.value_and_grad(lambda p: function(run(p))[0]), compiler_options=once)
    value, gradient = both(values)
    assert_allclose(value, truth(terms, values)[0], atol=slack[0], rtol=0)
    assert_allclose([gradient[name] for name in values], expected, rtol=slack[1], atol=slack[1])


@every_pair
def test_the_objective(engine, terms):
    check_objective(engine, terms)


@every_pair
def test_moments_and_terms(engine, terms):
    (fit, mean, covariance), values = fitted(engine, terms), build(terms, True)[1]
    of_mean, _, of_sd = SLACK.get(engine, (1e-6,) * 3)
    sd, predicted = np.sqrt(np.diag(covariance)), fit.predict(NEW)
    assert_allclose((predicted["mean"] - mean) / sd, 0, atol=of_mean)
    assert_allclose(predicted["sd"], sd, rtol=of_sd)
    assert_allclose(predicted["upper"], predicted["mean"] + 1.959964 * predicted["sd"], atol=1e-5)
    reading = np.sqrt(sd**2 + values["noise_sd"] ** 2 / NEW["w"])
    assert_allclose(fit.predict(NEW, target="measurement")["sd"], reading, rtol=of_sd)

    parts = {name: fit.predict(NEW, term=name) for name in fit.terms}
    assert_allclose(sum(part["mean"] for part in parts.values()), predicted["mean"], atol=1e-5)
    for name in set(parts) - {"fixed", "rw2"}:
        _, own_mean, own_covariance = truth(terms, values, name)
        own_sd = np.sqrt(np.diag(own_covariance))
        assert_allclose((parts[name]["mean"] - own_mean) / own_sd, 0, atol=of_mean)
        assert_allclose(parts[name]["sd"], own_sd, rtol=3 * of_sd)


@every_pair
def test_covariance(engine, terms):
    fit, _, covariance = fitted(engine, terms)
    (left, rows), (right, columns) = query_of(fit, NEW), query_of(fit, NEW[3:])
    found = fit.predictive.conditional(0).covariance(left, right)[np.ix_(rows, columns)]
    sd, slack = np.sqrt(np.diag(covariance)), SLACK.get(engine, (1e-6,) * 3)[1]
    assert_allclose((found - covariance[:, 3:]) / np.outer(sd, sd[3:]), 0, atol=slack)


@every_pair
def test_variances_of_sums(engine, terms):
    fit, _, covariance = fitted(engine, terms)
    (query, rows), rng = query_of(fit, NEW), np.random.default_rng(0)
    weights = rng.normal(0.5, 1, (5, len(NEW))) * (rng.random((5, len(NEW))) < 0.6)
    weights[3] = 0
    ordered = sparse.csr_array(weights[:, np.argsort(rows)])
    found = fit.predictive.conditional(0).variances_of_sums(query, ordered)
    assert (found is not None) == ("blocks" in engine and bool(query.remainder))
    if found is not None:
        assert_allclose(found, np.diag(weights @ covariance @ weights.T), rtol=SLACK[engine][1])


@every_pair
def test_draws(engine, terms):
    fit, mean, covariance = fitted(engine, terms)
    count, sd = 256 if engine == "panel" else 4096, np.sqrt(np.diag(covariance))
    if engine == "kalman":  # The same random numbers give the same draws.
        assert_allclose(fit.draws(NEW, 32), fitted("dense", terms)[0].draws(NEW, 32), atol=1e-7)
        return
    draws = fit.draws(NEW, count).to_numpy()
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.2 / np.sqrt(count)
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 5.5 / np.sqrt(count)


@every_pair
def test_held_out_groups(engine, terms):
    fit, values, n = fitted(engine, terms)[0], build(terms, True)[1], len(DATA)
    mean, covariance, _ = prior(terms, values)
    noise, readings = values["noise_sd"] ** 2 / DATA["w"].to_numpy(), DATA["z"].to_numpy()
    groups = [np.flatnonzero(DATA["site"] == "s1"), np.array([0, 5, 20, n - 1])]
    conditional, (of_mean, _, of_sd) = fit.predictive.conditional(0), SLACK.get(engine, (1e-6,) * 3)
    found = zip(
        groups, conditional.held_out(groups), conditional.held_out_means(groups), strict=True
    )
    for group, held, means in found:
        rest = np.delete(np.arange(n), group)
        order = np.concatenate([rest, group])
        given = mean[order], covariance[np.ix_(order, order)], noise[rest], readings[rest]
        _, centre, spread = oracle.condition(*given)
        sd = np.sqrt(np.diag(spread))
        assert_allclose((np.array([held.mean, means]) - centre) / sd, 0, atol=3 * of_mean)
        assert_allclose(np.sqrt(held.variance), sd, rtol=2 * of_sd)


@pytest.mark.parametrize(("engine", "terms"), [(name, each[0]) for name, each in TAKES.items()])
def test_kriging_and_simulating_data(engine, terms):
    fit, values, n = fitted(engine, terms)[0], build(terms, True)[1], len(DATA)
    (mean, covariance, _), cells = prior(terms, values), fit.specification.problem.cells.of_rows
    averaging = np.eye(cells.max() + 1)[:, cells] * DATA["w"].to_numpy()
    noise = np.diag(values["noise_sd"] ** 2 / averaging.sum(axis=1))
    averaging /= averaging.sum(axis=1, keepdims=True)
    among, across = (
        averaging @ covariance[:n, :n] @ averaging.T + noise,
        averaging @ covariance[:n, n:],
    )
    conditional, (query, order) = fit.predictive.conditional(0), query_of(fit, NEW)
    solved, slack = np.linalg.solve(among, across), SLACK.get(engine, (1e-6,) * 3)[1]
    shift, fall = conditional.explain(across)
    assert_allclose(shift, solved.T @ averaging @ (DATA["z"] - mean[:n]), atol=slack)
    assert_allclose(fall, across.T @ solved, atol=slack)
    assert_allclose(conditional.krige(across, query)[order], across.T @ solved, atol=slack)
    data = conditional.simulate(DrawBatch(np.arange(3000, dtype=np.uint64), 0))
    white = np.linalg.solve(np.linalg.cholesky(among), data)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 0.1


def test_kalman_filter_for_large_states(monkeypatch):
    monkeypatch.setattr(kalman, "_SMALL_STATE", 0)
    check_objective("kalman", "spacetime(t)")


@pytest.mark.parametrize(
    ("engine", "small_state"), [("dense", 0), ("kalman", 0), ("kalman", 10**6)]
)
def test_a_solver_inverts_the_covariance(engine, small_state, monkeypatch):
    monkeypatch.setattr(kalman, "_SMALL_STATE", small_state)
    model = aq.Model("z ~ u + rw2(t) + matern():ar1(t) + iid(kind)", DATA, mesh="exact")
    parameters = replay(model.program, starts(model.program))
    dense, own = (engine_of(model, name).traced() for name in ("dense", engine))
    system, columns = dense.system(parameters), dense.observations.regression.columns
    inverse = np.linalg.inv(dense.solver.covariance(system) + np.diag(system.noise))
    reduced, solved, diagonal = jax.jit(type(own.solver).invert)(own.solver, system, columns)
    assert_allclose(solved, inverse @ columns, atol=1e-8)
    assert_allclose(diagonal, inverse.diagonal(), rtol=1e-8)
    assert_allclose(reduced.gram, columns.T @ inverse @ columns, atol=1e-8)


def test_compiled_smoother(monkeypatch):
    monkeypatch.setattr(kalman, "_FEW_STEPS", 0)
    _, mean, covariance = fitted("dense", "spacetime(t)")
    found = build("spacetime(t)", True)[0].like().fit(engine="kalman").predict(NEW)
    assert_allclose(found[["mean", "sd"]].T, [mean, np.sqrt(np.diag(covariance))], atol=1e-7)


def test_draws_of_a_term_that_shares_a_block():
    covariance = truth("spacetime(t)", build("spacetime(t)", True)[1], "drift")[2]
    draws = fitted("dense", "spacetime(t)")[0].draws(NEW, 4096, term="drift").to_numpy()
    assert_allclose(np.cov(draws.T), covariance, atol=0.09 * covariance.max())


def test_the_covariance_on_a_default_mesh_has_the_variances_of_predictions():
    fixed = {"matern_range": 30, "matern_sd": 0.5, "noise_sd": 0.3, "iid_sd": 0.2}
    fit = aq.Model("z ~ matern() + iid(site)", DATA, priors=fixed).fit()
    conditional, query = fit.predictive.conditional(0), query_of(fit, NEW)[0]
    assert fit.plan.mesh == "sized"
    assert_allclose(
        np.diag(conditional.covariance(query, query)), conditional.moments(query).variance
    )


def test_exact_matern_kernel():
    values = {"matern_range": 22.0, "matern_sd": 0.8, "noise_sd": 0.4}
    priors = values | {"Intercept": Normal(0.0, 3.0)}
    model = aq.Model("z ~ matern()", DATA, mesh="exact", priors=priors)
    xy = BOTH.to_crs(model.plane.crs).get_coordinates().to_numpy() / 1000
    covariance = 9 + 0.64 * oracle.matern(xy, 22)
    _, mean, spread = oracle.condition(0 * T, covariance, np.full(len(DATA), 0.16), DATA["z"])
    predicted = model.fit().predict(NEW)
    assert_allclose(predicted["mean"], mean, atol=1e-7)
    assert_allclose(predicted["sd"], np.sqrt(np.diag(spread)), atol=1e-7)


def test_reduced_basis_of_a_large_mesh(monkeypatch):
    set_thresholds(monkeypatch, full_basis_to_vertices=0)
    terms = "rw1(t) + matern():ar1(t)"
    model, values = build(terms, True)[0].like(), build(terms, True)[1]
    kernel = engine_of(model).kernels(replay(model.program, {}).terms[1].factors[0])
    assert kernel.vectors.shape[1] < len(MESH.vertices) / 4
    value, mean, covariance = truth(terms, values)
    assert_allclose(log_likelihood(model, {}), value, atol=1e-5)
    predicted = model.fit().predict(NEW)
    assert_allclose(predicted["mean"], mean, atol=1e-4)
    assert_allclose(predicted["sd"], np.sqrt(np.diag(covariance)), rtol=1e-4)

    ranges = np.geomspace(15, 150, 12)
    kernel.expect(ranges)
    for each in ranges[[1, 6, 10]]:
        exact = np.diag(oracle.on_mesh(MESH, XY, each))
        assert_allclose(kernel.variance(XY @ [1, 1j])(each), exact, rtol=5e-3)


def test_restricted_likelihood_is_the_limit_of_a_vague_prior():
    model, values = build("rw1(t) + matern():ar1(t)", False)
    n, vague = len(DATA), 1e6
    parts = CASES["rw1(t) + matern():ar1(t)"](values)
    covariance = sum(values[f"{name}_sd"] ** 2 * each for name, each in parts.items())
    covariance = covariance + vague * (1 + np.outer(U, U))
    noise = values["noise_sd"] ** 2 / DATA["w"].to_numpy()
    seen, residual = covariance[:n, :n] + np.diag(noise), (DATA["z"] - DATA["base"]).to_numpy()
    deviance = np.linalg.slogdet(2 * np.pi * seen)[1] + residual @ np.linalg.solve(seen, residual)
    expected = -deviance / 2 + np.log(2 * np.pi * vague)
    assert_allclose(model.log_likelihood(**values), expected, atol=1e-4)
