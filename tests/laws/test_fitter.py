import numpy as np
import pytest

from benchmarks.published import repeated_data
from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.fitter import fit_law
from scaling.laws.formula import parse_law


def table(text, truth, rows=60, noise=0.0, unit=1.0):
    rng = np.random.default_rng(0)
    columns = {
        "parameters": unit * 10 ** rng.uniform(7, 10, rows),
        "tokens": unit * 10 ** rng.uniform(9, 12, rows),
        "x": rng.uniform(-3, 3, rows),
    }
    law = parse_law(text, columns)
    loss = law(np.array([[truth[name] for name in law.priors]], dtype=float), columns)[0]
    return law, columns, loss * rng.lognormal(0, noise, rows)


PLAIN = {"E": 1.8, "A": 480, "B": 2100, "alpha": 0.35, "beta": 0.37}


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("chinchilla", PLAIN),
        ("((n/N)^(a/b) + d/D)^b", {"n": 8.8e13, "d": 5.4e13, "a": 0.076, "b": 0.095}),
        ("E + A * N^a + B * D^b", {"E": -7, "A": 300, "a": -0.3, "B": 2e-9, "b": 0.7}),
        ("E + A / (B + D^a)", {"E": 1, "A": 2e5, "B": 1e5, "a": 0.5}),
        ("E + A * exp(-D / scale)", {"E": 2, "A": 1.5, "scale": 7e10}),
        ("lo + up / (1 + exp(k * (x - mid)))", {"lo": 0.25, "up": 0.6, "k": 2.5, "mid": -0.7}),
        ("E + A/N^a + k * log(D / (r * N))^2", {"E": 2, "A": 90, "a": 0.25, "k": 0.01, "r": 20}),
        ("a + b * x", {"a": 0.1, "b": -3}),
        ("E + A / (N * (1 - exp(-(x + 4) / g)))^a", {"E": 2, "A": 300, "g": 2, "a": 0.3}),
        ("E + (max(x, 0) / s)^p", {"E": 2, "s": 4, "p": 0.6}),
    ],
)
def test_constants_of_any_size_and_sign_are_found_without_starts(text, truth):
    law, columns, loss = table(text, truth)
    found = fit_law(law, columns, loss)
    assert found.in_logs == (loss > 0).all()
    np.testing.assert_allclose(found.predict(columns), loss, rtol=1e-6)
    if "lo" not in truth:  # A sigmoid can be written two ways.
        assert found.constants == pytest.approx(truth, rel=1e-4)


def test_units_do_not_matter():
    law, columns, loss = table("chinchilla", PLAIN, noise=0.01)
    plain = fit_law(law, columns, loss)
    other = fit_law(law, {name: values / 1e9 for name, values in columns.items()}, loss * 1e-4)
    assert other.objective == pytest.approx(plain.objective, rel=1e-6)


def test_pins_and_bounds_hold_in_the_fit_and_its_refits():
    _, columns, loss = table("chinchilla", PLAIN, noise=0.002)
    law = parse_law("chinchilla", columns, {"E": 1.8}, {"beta": (None, 0.3)})
    found = fit_law(law, columns, loss)
    assert (found.constants["E"], found.constants["beta"], found.at_bounds) == (1.8, 0.3, ["beta"])
    draws = found.refits(30, np.random.default_rng(0))
    assert (draws[:, 0] == 1.8).all() and (draws[:, 4] <= 0.3).all() and draws[:, 3].std() > 0
    assert found.predict({"parameters": [1e9, 1e10], "tokens": 1e12}, draws).shape == (30, 2)


def test_a_law_with_every_constant_pinned_is_only_scored():
    _, columns, loss = table("chinchilla", PLAIN)
    found = fit_law(parse_law("chinchilla", columns, PLAIN), columns, loss)
    assert found.objective < 1e-25
    assert found.refits(2, np.random.default_rng(0)).tolist() == [list(PLAIN.values())] * 2


@pytest.mark.parametrize("rows", [200, 20_000])
def test_refits_give_the_textbook_standard_error(rows):
    law, columns, loss = table("a + b * x", {"a": 0, "b": 1}, rows)
    found = fit_law(law, columns, loss + np.random.default_rng(1).normal(0, 0.1, rows), "squares")
    errors = found.refits(400, np.random.default_rng(0)).std(0)
    assert errors == pytest.approx(0.1 / np.sqrt([rows, 3 * rows]), rel=0.2)


def test_runs_that_cannot_be_fitted_are_refused():
    law, columns, loss = table("chinchilla", PLAIN, rows=4)
    with pytest.raises(NotIdentifiedError, match="4 runs and this law needs 5"):
        fit_law(law, columns, loss)
    with pytest.raises(InputError, match="needs tokens, and 1 of 4"):
        fit_law(law, columns | {"tokens": [1, 2, 3, np.nan]}, loss)
    with pytest.raises(InputError, match="negative number"):
        fit_law(parse_law("a + b * log(x)", columns), {"x": [-1, 1, 2, 3]}, loss)


def test_the_published_repeated_data_law(data):
    for name, theirs, ours, allowed in repeated_data():
        assert ours == pytest.approx(theirs, abs=allowed), name
