import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling import fit
from scaling.errors import InputError, NotIdentifiedError
from simulator.testing import fit_checks

SIZES, TOKENS = (
    g.ravel() for g in np.meshgrid(np.geomspace(1e7, 1e9, 6), np.geomspace(1e9, 1e11, 6))
)
SURFACE_LAWS = pytest.mark.parametrize("law", ["auto", "chinchilla"])
exponents, terms, seeds = st.floats(0.15, 0.7), st.floats(0.2, 2), st.integers(0, 999)


def table(noise=0.0, seed=0, floor=1.7, a=0.7, b=0.6, alpha=0.34, beta=0.28, k=1.0):
    size, data = a * (SIZES / 1e8) ** -alpha, b * (TOKENS / 1e10) ** -beta
    loss = floor + (size ** (1 / k) + data ** (1 / k)) ** k
    loss *= np.random.default_rng(seed).lognormal(0, noise, len(loss))
    return {"parameters": SIZES, "tokens": TOKENS, "loss": loss}


def take(runs, rows):
    return {name: column[rows] for name, column in runs.items()}


@pytest.mark.parametrize("check", fit_checks("auto"))
def test_auto_passes_the_kit(check):
    check()


@SURFACE_LAWS
@given(floor=st.floats(0.3, 3), a=terms, b=terms, alpha=exponents, beta=exponents)
def test_true_surfaces_are_recovered(law, floor, a, b, alpha, beta):
    found = fit(table(0, 0, floor, a, b, alpha, beta), law=law).constants
    truth = {"E": floor, "A": a * 1e8**alpha, "B": b * 1e10**beta, "alpha": alpha, "beta": beta}
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=1e-4)


@given(k=st.floats(0.3, 1.5), alpha=exponents, beta=exponents)
def test_auto_recovers_coupled_surfaces(k, alpha, beta):
    found = fit(table(k=k, alpha=alpha, beta=beta))
    assert found.constants["k"] == pytest.approx(k, rel=2e-3)
    assert found.exponent == pytest.approx(beta / (alpha + beta), rel=1e-3)


@SURFACE_LAWS
@given(seed=seeds)
def test_row_order_changes_nothing(law, seed):
    runs, order = table(0.005, seed), np.random.default_rng(seed).permutation(36)
    first, second = (fit(rows, law=law, resamples=20) for rows in (runs, take(runs, order)))
    assert first.optimum(1e22) == second.optimum(1e22)


@SURFACE_LAWS
@given(seed=seeds, n=st.floats(1e-3, 1e3), d=st.floats(1e-3, 1e3), unit=st.floats(0.1, 10))
def test_units_change_nothing(law, seed, n, d, unit):
    # The priors of `auto` know the usual tokens per parameter, so it has one unit for both.
    runs, d = table(0.005, seed), n if law == "auto" else d
    scaled = {"parameters": SIZES * n, "tokens": TOKENS * d, "loss": runs["loss"] * unit}
    first = fit(runs, law=law, resamples=20).optimum(1e22)
    second = fit(scaled, law=law, resamples=20).optimum(1e22 * n * d)
    assert second.parameters == pytest.approx(first.parameters * n, rel=1e-3)
    assert second.loss == pytest.approx(first.loss * unit, rel=1e-4)


@SURFACE_LAWS
@given(row=st.integers(0, 35), factor=st.sampled_from([0.01, 0.5, 1.2, 3, 1e6]))
def test_one_wild_loss_barely_moves_the_fit(law, row, factor):
    runs = table(0.001)
    clean = fit(runs, law=law, resamples=20).optimum(1e21)
    runs["loss"][row] *= factor
    moved = fit(runs, law=law, resamples=20).optimum(1e21)
    assert moved.parameters == pytest.approx(clean.parameters, rel=0.1)
    assert moved.loss == pytest.approx(clean.loss, rel=0.005)


@given(scale=st.integers(10, 10_000))
def test_integer_compute_above_int64_is_right(scale):
    sizes, tokens = SIZES.astype(np.int64) * scale, TOKENS.astype(np.int64) * scale
    found = fit(table() | {"parameters": sizes, "tokens": tokens})
    assert found.runs.flops.max() == pytest.approx(6e20 * scale**2)
    assert found.exponent == pytest.approx(0.28 / 0.62, rel=1e-4)


@SURFACE_LAWS
def test_intervals_widen_with_reach(law):
    found = fit(table(0.005), law=law).frontier([1e21, 1e23, 1e25])
    for value, low, high in found.parameters, found.tokens, found.loss:
        assert ((low < value) & (value < high)).all()
        assert (np.diff(high / low) > 0).all()


@SURFACE_LAWS
def test_intervals_hold_the_truth_of_a_coupled_surface(law):
    truth = fit(table(k=0.6)).optimum(1e23)
    found = [
        fit(table(0.005, seed, k=0.6), law=law, resamples=50).optimum(1e23) for seed in range(10)
    ]
    for name in "parameters", "loss":
        ends = np.array([getattr(best, f"{name}_interval") for best in found]) - getattr(
            truth, name
        )
        assert (ends.prod(1) < 0).sum() >= 8


def test_badly_tuned_and_diverged_runs_do_not_bend_the_law():
    ratios = np.tile([0.25, 1, 3, 9], 36)
    runs = take(table(), np.repeat(np.arange(36), 4))
    runs["learning_rate"] = ratios * runs["parameters"] ** -0.5 * runs["tokens"] ** 0.1
    runs["loss"] = np.where(ratios > 8, 11, runs["loss"] * (1 + 0.01 * np.log(ratios) ** 2))
    joint = fit(runs)
    assert joint.runs.set_aside == {"diverged": 36}
    assert joint.optimum(1e22).loss == pytest.approx(fit(table()).optimum(1e22).loss, rel=0.01)
    found = fit(runs, law="chinchilla")
    assert found.runs.set_aside == {"diverged": 36, "badly tuned": 72}
    assert found.constants["alpha"] == pytest.approx(0.34)
    assert found.settings["learning_rate"](1e10, 1e10) == pytest.approx(1e-4)


def test_a_lone_diverged_run_is_counted():
    runs = table(0.002)
    runs["loss"][20] = 10.8
    assert fit(runs).runs.set_aside == {"diverged": 1}


def test_a_long_table_is_fitted_whole():
    runs = take(table(), np.tile(np.arange(36), 100))
    runs["loss"] = runs["loss"] * np.random.default_rng(0).lognormal(0, 0.01, 3600)
    found = fit(runs, law="chinchilla", resamples=50)
    assert abs(found.constants["alpha"] - 0.34) < 3 * found.standard_errors["alpha"] < 0.01


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        (SIZES == 1e7, "1 model size .* add runs"),
        (TOKENS < 3e9, "2 token counts .* add runs"),
        ([0, 7, 14, 5], "4 different runs .* add 2 more"),
        (np.arange(6) * 7, "in step with size"),
        (np.arange(1, 7) * 5, "same compute"),
    ],
)
def test_a_refusal_says_which_runs_to_add(rows, advice):
    with pytest.raises(NotIdentifiedError, match=advice):
        fit(take(table(), rows))


@pytest.mark.parametrize("options", [{"law": "best"}, {"minimum": "x"}, {"resamples": 10**9}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        fit(table(), **options)
