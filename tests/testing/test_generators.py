import numpy as np
import pytest
from hypothesis import Phase, find, given, settings

from simulator import load_world
from simulator.testing import Table, sweeps, tables, worlds


@given(tables(noise=0, outliers=2, failed=2))
def test_a_table_is_its_formula_but_for_its_mishaps(table):
    law = table.source
    formula = law["E"] + law["A"] / table.parameters ** law["alpha"]
    formula += law["B"] / table.tokens ** law["beta"]
    assert table.truth == pytest.approx(formula)
    assert np.flatnonzero(np.isnan(table.loss)).tolist() == list(table.failed)
    wild = np.flatnonzero(table.loss > 1.001 * formula)
    assert set(wild) == table.outliers.keys() - set(table.failed)


@given(worlds(alpha=0.3, coupling=(0.5, 1)), sweeps("ladder", side=(3, 3)))
def test_keywords_fix_or_bound_what_is_drawn(world, sweep):
    assert world.constants["alpha"] == 0.3
    assert 0.5 <= world.constants["coupling"] <= 1
    assert len(world.sample(**sweep)) == 9


def test_a_failing_table_shrinks_to_one_that_can_be_pasted():
    quick = settings(phases=[Phase.generate, Phase.shrink])
    table = find(
        tables(outliers=3, E=2, alpha=0.3, beta=0.3),
        lambda each: (each.loss > 1.2 * each.truth).any(),
        settings=quick,
    )
    assert (len(table.loss), table.outliers, table.source["noise"]) == (16, {0: 2.0}, 0)
    assert eval(repr(table), {"Table": Table}).loss.tolist() == table.loss.tolist()


def test_a_failing_world_is_printed_as_a_call():
    @settings(max_examples=5)
    @given(worlds())
    def fails(world):
        raise ValueError(world.identity)

    with pytest.raises(ValueError) as failure:
        fails()
    printed = failure.value.__notes__[0].split("fails", 1)[1]
    assert eval(f"dict{printed}", {"load_world": load_world})["world"].identity == str(
        failure.value
    )
