from dataclasses import replace

import pytest

from scaling import Status
from scaling.errors import InputError
from simulator import load_world
from simulator.instant import InstantService
from simulator.testing import check_service

WORLD = load_world("chinchilla")


class ChargesTwice(InstantService):
    def submit(self, config):
        self._runs.pop(config, None)
        return super().submit(config)


class NoLimit(InstantService):
    def affords(self, cost):
        return True


class SellsAnything(InstantService):
    def submit(self, config):
        return super().submit(self.terms.space.build(config.parameters, config.flops))


class Forgets(InstantService):
    def history(self):
        return super().history()[1:]


class Hangs(InstantService):
    def submit(self, config):
        return replace(super().submit(config), status=Status.RUNNING)


@pytest.mark.parametrize(
    ("service", "message"),
    [
        (ChargesTwice, "a_repeat_is_free"),
        (NoLimit, "the_budget_holds"),
        (SellsAnything, "a_run_not_on_sale_costs_nothing"),
        (Forgets, "sells_runs_as_asked: `history"),
        (Hangs, "sells_runs_as_asked: a run is pending"),
    ],
)
def test_a_fault_is_named(service, message):
    with pytest.raises(AssertionError, match=f"^{message}"):
        check_service(lambda: service(WORLD), patience=0.01)


def test_one_account_is_not_run_down():
    service = InstantService(WORLD)
    with pytest.raises(InputError, match="pass a function"):
        check_service(service)
    with pytest.raises(AssertionError, match="must be empty"):
        check_service(lambda: service)
    assert service.used() < 0.01 * WORLD.budget
