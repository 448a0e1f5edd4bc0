"""Constrained optima and inverse questions, against brute force on a known law."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scaling

SIZES = np.geomspace(1e6, 1e14, 200_001)
TABLE = dict(
    zip(
        ("parameters", "tokens"),
        (
            grid.ravel()
            for grid in np.meshgrid(np.geomspace(1e7, 1e9, 4), np.geomspace(1e9, 1e11, 4))
        ),
        strict=True,
    )
)
few = settings(max_examples=15)
exponents, factors = st.floats(0.25, 0.45), st.floats(-2, 2).map(np.exp)
served = st.sampled_from([0, 1e11, 1e13])


def world(alpha, beta, law="chinchilla"):
    def loss(size, tokens):
        return 1.7 + 0.7 * (size / 1e8) ** -alpha + 0.6 * (tokens / 1e10) ** -beta

    return loss, scaling.fit(TABLE | {"loss": loss(*TABLE.values())}, law=law, resamples=20)


def brute(loss, flops, served=0.0, **limits):
    """The lowest loss, and its size."""
    most, least = limits.get("max", {}), limits.get("min", {})
    tokens = np.minimum((flops / SIZES - 2 * served) / 6, most.get("tokens", np.inf))
    allowed = (least.get("parameters", 0) <= SIZES) & (most.get("parameters", np.inf) >= SIZES)
    allowed &= tokens >= least.get("tokens", 1)
    losses = loss(SIZES[allowed], tokens[allowed])
    return losses.min(), SIZES[allowed][losses.argmin()]


@few
@given(
    alpha=exponents,
    beta=exponents,
    factor=factors,
    served=served,
    bound=st.sampled_from(["max", "min"]),
    name=st.sampled_from(["parameters", "tokens"]),
)
def test_a_cap_and_its_price(alpha, beta, factor, served, bound, name):
    loss, fit = world(alpha, beta)
    free = fit.optimum(1e23, inference_tokens=served)
    if (bound, name, served > 0) == ("min", "parameters", True):
        factor = min(factor, 0.9e23 / (2 * served * free.parameters))  # Serving must be affordable.
    limit = {bound: {name: factor * getattr(free, name)}}
    best = fit.optimum(1e23, inference_tokens=served, **limit)
    lowest, size = brute(loss, 1e23, served, **limit)
    assert best.loss == pytest.approx(lowest, rel=3e-4)
    assert best.parameters == pytest.approx(size, rel=3e-3)
    assert best.free.loss == pytest.approx(brute(loss, 1e23, served)[0], rel=1e-5)
    enough = 1e23 * (1 - best.free.waste)
    assert brute(loss, enough, served)[0] == pytest.approx(best.loss, rel=1e-5)


@few
@given(alpha=exponents, beta=exponents, above=st.floats(0.15, 1), served=served, cap=st.booleans())
def test_the_cheapest_run_for_a_loss(alpha, beta, above, served, cap):
    loss, fit = world(alpha, beta)
    smallest = 1e8 * (above / 0.7) ** (-1 / alpha)
    limit = {"parameters": 3 * smallest} if cap else {}
    best = fit.for_loss(1.7 + above, inference_tokens=served, max=limit)
    sizes = SIZES[(1.0001 * smallest < SIZES) & (limit.get("parameters", np.inf) >= SIZES)]
    tokens = 1e10 * ((above - 0.7 * (sizes / 1e8) ** -alpha) / 0.6) ** (-1 / beta)
    assert best.flops == pytest.approx((sizes * (6 * tokens + 2 * served)).min(), rel=2e-3)
    assert loss(best.parameters, best.tokens) == pytest.approx(1.7 + above, rel=1e-4)


@pytest.mark.parametrize("law", ["auto", "chinchilla", "isoflop"])
def test_every_law_takes_every_question(law):
    flops = np.repeat(np.geomspace(1e18, 1e20, 5), 7)
    sizes = np.sqrt(flops / 120) * np.tile(np.geomspace(1 / 5, 5, 7), 5)
    loss = 1.8 + 480 / sizes**0.35 + 2100 / (flops / 6 / sizes) ** 0.37
    loss *= np.random.default_rng(0).lognormal(0, 0.001, 35)
    fit = scaling.fit({"parameters": sizes, "flops": flops, "loss": loss}, law=law)
    free = fit.optimum(1e22)
    loose = fit.optimum(1e22, max={"parameters": 1e12})
    assert loose.parameters == pytest.approx(free.parameters, rel=0.03)
    assert loose.free.waste < 1e-3
    capped = fit.optimum(1e22, set={"parameters": 2e9})
    assert capped.parameters == pytest.approx(2e9)
    assert 0.2 < capped.free.waste_interval[0] <= capped.free.waste <= capped.free.waste_interval[1]
    back = fit.for_loss(free.loss)
    assert back.flops_interval[0] < back.flops == pytest.approx(1e22, rel=1e-3)
    assert fit.optimum(1e22, inference_tokens=1e12).parameters < 0.7 * free.parameters
