"""The regression's algebra, against the dense formulas of a Gaussian process."""

import numpy as np
import pytest

from scaling.laws.expression import Expression
from scaling.laws.law import Law, Prior
from scaling.model import posterior
from scaling.model.posterior import Member, Misfit, Posterior
from scaling.strategies.adaptive.design import Knowledge
from scaling.units import Z

LINE = Law(
    Expression("a") + Expression("b") * Expression("x"), {"a": Prior(1, 2), "b": Prior(0, 1)}
)
SMOOTH, NOISE = 0.3, 0.1


@pytest.fixture(autouse=True)
def _normal_noise(monkeypatch):
    monkeypatch.setattr(posterior, "TAIL", 1e9)


def misfits(columns):
    x = columns["x"]
    return [Misfit("smooth", 1 + x**2 / 10, [x / 1.5]), Misfit("noise", np.ones(len(x)))]


def member(smooth=SMOOTH, leeway=0.0, **constants):
    amplitudes = {"smooth": (np.log(smooth), leeway), "noise": (np.log(NOISE), leeway)}
    return Member("test", constants, amplitudes)


def prior(a, b, smooth=SMOOTH):
    gains = np.outer(1 + a**2 / 10, 1 + b**2 / 10)
    return 4 + np.outer(a, b) + smooth**2 * gains / (1 + (a[:, None] - b) ** 2 / 1.5**2 / 2)


def dense(x, y, new, smooth=SMOOTH):
    among, cross = prior(x, x, smooth) + NOISE**2 * np.eye(len(x)), prior(new, x, smooth)
    evidence = -np.linalg.slogdet(among)[1] / 2 - (y - 1) @ np.linalg.solve(among, y - 1) / 2
    covariance = prior(new, new, smooth) - cross @ np.linalg.solve(among, cross.T)
    return 1 + cross @ np.linalg.solve(among, y - 1), covariance, evidence


def draw(seed, count=30):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, count)
    return x, rng.multivariate_normal(np.ones(count), prior(x, x) + NOISE**2 * np.eye(count))


NEW = np.linspace(-4, 4, 7)


def test_a_mixture_has_the_moments_and_the_weights_of_the_dense_formulas():
    x, y = draw(0)
    fitted = Posterior(LINE, [member(), member(0.5)], misfits, {"x": x}, y)
    means, covariances, evidence = map(
        np.array, zip(dense(x, y, NEW), dense(x, y, NEW, 0.5), strict=True)
    )
    weights = np.exp(evidence) / np.exp(evidence).sum()
    mean = weights @ means
    covariance = np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
    belief = fitted.at({"x": NEW})
    np.testing.assert_allclose(fitted.weights, weights, atol=1e-3)
    np.testing.assert_allclose(belief.mean, mean, atol=1e-3)
    np.testing.assert_allclose(fitted.mean({"x": NEW}), belief.mean)
    np.testing.assert_allclose(fitted.covariance(belief, belief), covariance, atol=1e-4)
    np.testing.assert_allclose(belief.variance, covariance.diagonal(), atol=1e-4)


def test_rank_one_updates_equal_a_refit():
    x, y = draw(1)
    fitted = Posterior(LINE, [member()], misfits, {"x": x[:20]}, y[:20])
    knowledge = Knowledge(fitted, fitted.at({"x": NEW}), fitted.at({"x": x[20:]}))
    for row in range(10):
        knowledge.observe(row)
    covariance = dense(x, y, NEW)[1]
    gaps = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
    np.testing.assert_allclose(knowledge.questions, [covariance[0, 0], *gaps[1:]], rtol=1e-5)


def test_intervals_cover_draws_from_the_prior():
    held = []
    for seed in range(80):
        x, y = draw(seed, 26)
        fitted = Posterior(LINE, [member(leeway=0.3)], misfits, {"x": x[:20]}, y[:20])
        belief = fitted.at({"x": x[20:]})
        held += list(abs(belief.mean - y[20:]) < Z * np.sqrt(belief.variance + belief.noise))
    assert 0.86 < np.mean(held) < 0.94


def test_a_run_with_a_large_known_error_counts_for_nothing():
    x, y = draw(2)
    error = np.append(np.zeros(29), 1e4)
    fitted = Posterior(LINE, [member()], misfits, {"x": x}, y + error / 100, error=error)
    np.testing.assert_allclose(fitted.mean({"x": NEW}), dense(x[:29], y[:29], NEW)[0], atol=1e-3)
