"""The one wording of a refusal for lack of budget."""

from scaling.errors import BudgetError
from scaling.units import Unit, format_cost


def over_budget(cost: float, left: float, unit: Unit) -> BudgetError:
    return BudgetError(
        f"That run needs {format_cost(cost, unit)} and only {format_cost(max(left, 0), unit)} "
        "of the budget is left, so it was not bought."
    )
