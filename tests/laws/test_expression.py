import numpy as np
import pytest

from scaling.errors import InputError
from scaling.laws.expression import _SLOPES, Expression
from scaling.laws.law import Law, Prior

a, b, x = map(Expression, "abx")


@pytest.mark.parametrize("function", _SLOPES, ids=lambda function: function.__name__)
def test_derivatives_match_finite_differences(function):
    formula = a * function(*(a * x + b, b / x)[: function.nin]) + b
    law, columns = Law(formula, {"a": Prior(), "b": Prior()}), {"x": np.array([0.4, 1.1, 2.5])}
    at = np.array([[0.7, 1.3], [1.9, 0.6]])
    values, jacobian = law.linearised(columns)(at)
    assert law.inputs == ("x",)
    np.testing.assert_allclose(values, law(at, columns))
    for row, step in enumerate(1e-6 * np.eye(2)):
        slope = (law(at + step, columns) - law(at - step, columns)) / 2e-6
        np.testing.assert_allclose(jacobian[:, row], slope, rtol=1e-6, atol=1e-8)


def test_a_function_without_a_derivative_is_named():
    with pytest.raises(InputError, match="floor"):
        np.floor(x)
