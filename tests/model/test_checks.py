import numpy as np
import pytest

import scaling
from scaling import Runs, ScalingError
from scaling.model.checks import examine

SIZES, RATIOS = np.geomspace(2e7, 2e9, 6), np.geomspace(5, 160, 5)


def grid(seed=0, sizes=SIZES, floor=1.8, alpha=0.35, scale=1.0, noise=0.003, **columns):
    n, ratio = (axis.ravel() for axis in np.meshgrid(sizes, RATIOS))
    d, pivot = n * ratio, 2e8
    loss = floor + 480 / pivot**0.35 * (pivot / n) ** alpha + 2100 / d**0.37
    loss *= scale * np.exp(np.random.default_rng(seed).normal(0, noise, len(n)))
    return Runs.of({"parameters": n, "tokens": d, "flops": 6 * n * d, "loss": loss, **columns})


@pytest.mark.parametrize("values", [("web", "code"), (0, 1), (2024, 2025), ("", "v2")])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"scale": 1.015}),
        ({}, {"scale": 0.3}),
        ({}, {"floor": 1.6}),
        ({}, {"alpha": 0.28}),
        ({"sizes": SIZES[::2]}, {"sizes": SIZES[1::2], "scale": 0.96}),
        ({"sizes": SIZES / 10}, {"sizes": SIZES * 20, "scale": 0.9}),
        ({}, {"sizes": SIZES[2:3], "scale": 1.05}),
    ],
)
def test_groups_that_differ_are_named(values, first, second):
    runs = Runs.join([grid(0, kind=values[0], **first), grid(1, kind=values[1], **second)])
    with pytest.raises(ScalingError, match=r"'kind'.*--by kind.*--where kind=\w"):
        examine(runs)
    assert examine(runs, exempt=["kind"]) == []


def harmless(runs, rng):
    count, flops = len(runs), runs.flops
    return runs.with_columns(
        name=[f"run-{row}" for row in range(count)],
        seed=rng.integers(3, size=count),
        host=rng.choice(["a", "b", "c"], count),
        node=rng.integers(2, size=count),
        model=[f"{size:.2g}" for size in runs.parameters],
        tier=np.where(runs.parameters > np.median(runs.parameters), "large", "small"),
        phase=np.where(flops > np.median(flops), "late", "early"),
        decay=rng.choice([0.01, 0.1, 0.3], count),
        train_loss=runs.loss * 0.98,
        hellaswag=1 / runs.loss + rng.normal(0, 0.003, count),
    )


@pytest.mark.parametrize("seed", range(10))
def test_columns_that_explain_nothing_cause_no_fuss(seed):
    runs = grid(seed, noise=(0, 0.003, 0.02)[seed % 3])
    assert examine(harmless(runs, np.random.default_rng(seed))) == []


def test_real_tables_cause_no_fuss_even_with_harmless_columns(data):
    for path in sorted((data / "tables").glob("*.csv")):
        assert examine(harmless(scaling.load_runs(path), np.random.default_rng(0))) == [], path


def test_an_unused_setting_is_named():
    runs = harmless(grid(), rng := np.random.default_rng(0))
    dropout = rng.choice([0, 0.1, 0.2], len(runs))
    runs = runs.with_columns(dropout=dropout, loss=runs.loss * (1 + dropout / 3))
    (warning,) = examine(runs)
    assert "depends on 'dropout', which" in warning


def test_pure_noise_is_nearly_always_refused():
    refused = 0
    for seed in range(100):
        try:
            examine(grid().with_columns(loss=np.random.default_rng(seed).normal(3, 0.03, 30)))
        except ScalingError as error:
            refused += "explain only" in str(error)
    assert refused >= 95


def test_two_kinds_of_run_without_a_label_are_refused():
    with pytest.raises(ScalingError, match="too many to discount"):
        examine(Runs.join([grid(), grid(scale=0.7)]))


def test_only_a_target_that_lacks_its_unit_is_refused():
    with pytest.raises(ScalingError, match="in FLOPs"):
        scaling.fit(grid()).optimum(7e9)
    with pytest.raises(ScalingError, match="write it in full"):
        scaling.suggest(None, budget=1e20, target=7e9)
    assert scaling.fit(grid(sizes=SIZES / 1e4)).optimum(7e9).parameters > 0


def test_a_failed_backtest_is_said():
    runs = grid(sizes=np.geomspace(2e7, 2e9, 9))
    assert scaling.fit(runs).warnings(1e22) == []
    bent = runs.with_columns(loss=runs.loss * np.maximum(runs.flops / 1e20, 1) ** 0.04)
    for warnings in scaling.fit(bent).warnings(), scaling.predict(bent, 1e23).warnings:
        assert any("backtest failed" in warning for warning in warnings)


def test_runs_that_leave_the_size_open_say_which_to_add():
    fit = scaling.fit(grid(alpha=0.0, noise=0.01), law="chinchilla")
    assert any("do not determine" in text and "Add runs" in text for text in fit.warnings(1e24))


def test_a_size_that_the_priors_would_choose_is_not_determined():
    sizes, jitter = np.geomspace(2e7, 1e9, 8), np.array([1, -1, 0.5, -0.5, 0, 1, -1, 0])
    noise = np.random.default_rng(0).lognormal(0, 0.01, 8)
    for spread, is_open in (0.06, True), (1.0, False):
        tokens = 20 * sizes * np.exp(spread * jitter)
        loss = (1.8 + 480 / sizes**0.35 + 2100 / tokens**0.37) * noise
        runs = {"parameters": sizes, "tokens": tokens, "loss": loss}
        for warnings in scaling.fit(runs).warnings(1e22), scaling.predict(runs, 1e22).warnings:
            assert any("do not determine" in text for text in warnings) == is_open


def test_test_rows_are_scored_and_never_fitted():
    runs = grid()
    held = runs.parameters > 1e9
    marked = runs.with_columns(held_out=held, loss=runs.loss * (1 + 0.2 * held))
    fit = scaling.fit(marked)
    assert fit.constants == scaling.fit(runs.take(~held)).constants
    for score in fit.held_out, scaling.predict(marked, 1e22).held_out:
        assert (score.runs, score.coverage) == (5, 0)
        assert score.error == pytest.approx(np.log(1.2), abs=0.02)
    assert "25 finished runs" in scaling.suggest(marked, 1e20, 1e23).reason


def test_a_group_that_cannot_be_fitted_does_not_stop_the_others():
    runs = Runs.join([grid(kind="a"), grid(sizes=SIZES[:1], kind="b")])
    fits = scaling.fit_by(runs, "kind")
    assert list(fits) == ["a"]
    assert "1 model size" in fits.refused["b"]
    assert fits["a"].constants == scaling.fit(grid()).constants


def test_profiles_that_miss_their_level_are_still_found():
    levels = np.repeat([1e18, 3e18, 1e19, 3e19], 7)
    spread = np.tile(np.geomspace(1 / 4, 4, 7), 4)
    n = 9.59e9 * (levels / 1e22) ** (0.37 / 0.72) * spread
    d = levels * spread**-0.1 / (6 * n)
    runs = {"parameters": n, "tokens": d, "loss": 1.8 + 480 / n**0.35 + 2100 / d**0.37}
    fit = scaling.fit(runs, law="isoflop")
    assert len(fit.minima) == 4
    assert fit.optimum(1e22).parameters == pytest.approx(9.59e9, rel=0.15)


def test_only_the_law_asked_for_takes_the_resamples():
    fit = scaling.fit(grid(), law="chinchilla", resamples=1000)
    assert len(fit.surface.refits) == 1000
    assert len(scaling.fit(grid(), resamples=1000).others["chinchilla"].surface.refits) == 200
