import numpy as np
import pytest

from benchmarks.fitters import FAULTY, SOUND, solve
from scaling.errors import InputError
from simulator.testing import check_fit, fit_checks, parametrize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SLOW = "32 starts", "bootstrap", "numerical", "compute alone"
FIRST = {
    "mean Huber stops early": "recovers_a_known_surface: .*mean Huber",
    "swapped arguments": "recovers_a_known_surface: .*swapped",
    "tied exponents": "recovers_a_known_surface: .*tied",
    "no floor": "recovers_a_known_surface: .*no floor",
    "1% too high": r"recovers_a_known_surface: .*1\.010 times",
    "flat beyond the sweep": "extrapolates: .*clipping",
    "6ND overflows in the fit": "takes_large_integers: .*overflows int64",
    "6ND overflows in predict": "takes_large_integers: .*overflows int64",
    "least squares of log loss": "resists_one_wild_run: .*Huber",
    "drops the last fifth": "ignores_row_order: ",
    "drops sizes under 1e6": "ignores_units: ",
    "uses seven runs": "averages_out_noise: ",
    "fits share their state": "has_no_side_effects: .*global",
    "intervals a third as wide": "intervals_cover: ",
}


def quick(fitters):
    return [name for name in fitters if not any(word in name for word in SLOW)]


@parametrize(fit_checks("auto"))
def test_our_default_fit(check):
    check()


@pytest.mark.parametrize(("law", "seed"), [("auto", 1), ("chinchilla", 0), ("chinchilla", 1)])
def test_our_fits_pass(law, seed):
    check_fit(law, seed=seed)


@pytest.mark.parametrize("name", quick(SOUND))
def test_sound_fitters_pass(name):
    check_fit(SOUND[name])


@pytest.mark.parametrize("name", quick(FAULTY))
def test_faulty_fitters_are_caught_and_told_why(name):
    with pytest.raises(AssertionError, match=f"(?s)^{FIRST.get(name, '')}.*The table"):
        check_fit(FAULTY[name])


def test_other_truths_tell_an_additive_fit_from_a_coupled_one():
    world = {"E": 1.7, "A": 400, "B": 900, "alpha": 0.33, "beta": 0.32, "coupling": 0.5}
    check_fit("auto", worlds=world)
    with pytest.raises(AssertionError, match=r"^recovers_a_known_surface"):
        check_fit(solve, worlds=[world])


def test_a_printed_table_is_the_one_that_failed():
    with pytest.raises(AssertionError) as failure:
        check_fit(FAULTY["least squares of raw loss"])
    pasted = {"np": np}
    exec(str(failure.value).split("noise:\n")[1].split("\n\n")[0], pasted)
    for name, column in failure.value.table.items():
        assert pasted[name].tolist() == column.tolist()


def test_a_slow_fitter_is_asked_for_few_fits():
    sizes = []
    check_fit(lambda *table: sizes.append(len(table[0])) or solve(*table))
    assert len(sizes) == 10


@pytest.mark.parametrize(
    ("fitter", "cause"),
    [
        (lambda *table: {"alpha": 0.3}, "must return a function"),
        (lambda *table: lambda n, d: 3.0, "one loss for each run"),
        (lambda *table: lambda n, d: n * np.nan, "a loss of nan"),
        (lambda *table: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_broken_contract_is_named(fitter, cause):
    with pytest.raises(AssertionError, match=f"^gives_a_loss_for_each_run: .*{cause}"):
        check_fit(fitter)


@pytest.mark.parametrize("mistake", [{"fitter": 3}, {"worlds": []}, {"tolerance": 0}])
def test_a_mistake_in_the_call_is_no_failed_check(mistake):
    with pytest.raises(InputError):
        check_fit(**{"fitter": solve} | mistake)
