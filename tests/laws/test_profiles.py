import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import Akima1DInterpolator

from scaling import fit
from scaling.errors import NotIdentifiedError
from scaling.laws.isoflop import akima_minimum, profile_minima
from scaling.laws.power import fit_floor_law, fit_power_law
from scaling.runs.load import load_runs

FLOPS = np.geomspace(1e15, 1e19, 5)


@given(k=st.floats(0.01, 100), a=st.floats(0.1, 0.9), scale=st.floats(1e-6, 1e6))
def test_power_laws_are_recovered_in_any_unit_and_order(k, a, scale):
    law = fit_power_law(FLOPS[::-1] * scale, k * FLOPS[::-1] ** a)
    assert (law.coefficient, law.exponent, law.r2) == pytest.approx((k / scale**a, a, 1))


@given(floor=st.floats(0, 4), a=st.floats(0.05, 0.5), scale=st.floats(1e-6, 1e6))
def test_floors_are_recovered_in_any_unit_and_order(floor, a, scale):
    law = fit_floor_law(FLOPS[::-1] * scale, floor + (FLOPS[::-1] / 1e17) ** -a)
    assert (law.floor, law.exponent) == pytest.approx((floor, a), abs=1e-4)


def test_a_floor_is_never_negative_and_needs_three_levels():
    law = fit_floor_law(FLOPS[:3], [4.0, 3.6, 3.0])
    low, high = law.interval([1e18, 1e21])
    assert law.floor == 0
    assert high[1] / low[1] > high[0] / low[0] > 1
    with pytest.raises(NotIdentifiedError):
        fit_floor_law(FLOPS[:2], [4.0, 3.0])


def bowls(offsets):
    flops, miss = np.repeat(FLOPS, len(offsets)), np.tile(offsets, len(FLOPS))
    loss = 2 + (flops / 1e17) ** -0.15 + 0.05 * miss**2
    return {"flops": flops, "parameters": 0.1 * flops**0.5 * np.exp(miss), "loss": loss}


@pytest.mark.parametrize(("minimum", "miss"), [("akima", 0), ("parabola", 0), ("argmin", 0.2)])
def test_minima_are_found(minimum, miss):
    found = fit(bowls(np.arange(-1.8, 2, 0.5)), law="isoflop", minimum=minimum)
    assert found.optimum(1e22).parameters == pytest.approx(1e10 * np.exp(miss), rel=0.01)


@pytest.mark.parametrize("minimum", ["akima", "parabola", "argmin"])
def test_an_edge_is_not_taken_for_a_minimum(minimum):
    with pytest.raises(NotIdentifiedError, match="add smaller and larger"):
        fit(bowls([0.5, 1, 1.5, 2]), law="isoflop", minimum=minimum)


def test_nearly_equal_sizes_do_not_throw_the_spline():
    runs = bowls([-2, -1, 0, 1e-6, 1, 2])
    runs["loss"][3] += 0.02
    assert profile_minima(load_runs(runs))[0].loss == pytest.approx(runs["loss"][2], rel=1e-3)


@given(seed=st.integers(0, 999), count=st.integers(3, 9))
def test_the_spline_is_scipys(seed, count):
    rng = np.random.default_rng(seed)
    x, y = np.cumsum(rng.uniform(0.2, 1, count)), rng.normal(size=count)
    curve, (lowest, height) = Akima1DInterpolator(x, y), akima_minimum(x, y)
    assert curve(lowest) == pytest.approx(height)
    assert height <= curve(np.linspace(x[0], x[-1], 1000)).min() + 1e-9
