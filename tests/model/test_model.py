"""What the one model must do on noisy tables, where no shortcut for exact data applies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling import fit
from scaling.laws.terms import carried, textbook
from scaling.model.priors import read_priors
from simulator import load_world

seeds = st.integers(0, 10_000)
LADDER = {"parameters": [1e8, 2e8, 4e8, 1e9], "tokens_per_parameter": [10, 40, 160]}


def additive(seed, noise):
    return load_world(E=1.8, A=480, B=2100, alpha=0.35, beta=0.37, noise=noise, seed=seed)


@given(seed=seeds)
def test_twelve_additive_runs_forecast_7b_on_2t_tokens(seed):
    world, big = additive(seed, 0.001), {"parameters": [7e9], "tokens": [2e12]}
    assert fit(world.sample(**LADDER)).forecast(big)[0] == pytest.approx(world.loss(big), rel=0.015)


@pytest.mark.parametrize(("noise", "typical"), [(0.001, 1), (0.003, 1), (0.01, 1.3)])
def test_one_more_large_run_narrows_the_intervals(noise, typical):
    """Where priors chose the size, a run that casts doubt on them rightly widens its interval."""
    ratios = []
    for seed in range(10):
        world = additive(seed, noise)
        ladder, large = world.sample(**LADDER), world.sample(parameters=[7e9], tokens=[3e11])
        optima = (fit(runs).optimum(1e23) for runs in (ladder, ladder.join([ladder, large])))
        before, after = (np.diff(np.log([o.loss_interval, o.parameters_interval])) for o in optima)
        ratios.append((after / before).ravel())
    loss, size = np.transpose(ratios)
    assert loss.max() < 1
    assert np.median(size) < typical
    assert np.quantile(size, 0.75) < 1.5 * typical


@pytest.mark.parametrize("reach", [-4.0, 3.0])
def test_constants_carried_to_another_scale_are_the_same_law(reach):
    constants = {name: mean for name, (mean, _) in read_priors().real.items()} | {"level": 0.1}
    here = {"size": 18.0, "tokens": 21.0, "loss": 1.0}
    there = {"size": 18.0 + reach / 2, "tokens": 21.0 + reach / 2, "loss": 1.0}
    moved = textbook(constants | carried(constants, reach), there)
    assert moved == pytest.approx(textbook(constants, here))
