"""The laws that have names. To add one, write its function and list it in `LAWS`."""

from typing import Any

import numpy as np

from scaling.laws.expression import Expression
from scaling.laws.law import Law, Prior

POSITIVE, EXPONENT = Prior(low=0.0), Prior(low=0.005, high=3.0)


def _chinchilla(parameters: Any, tokens: Any, E: Any, A: Any, B: Any, alpha: Any, beta: Any) -> Any:
    """Hoffmann et al. 2022, equation 2."""
    return E + A / parameters**alpha + B / tokens**beta


def _repeated(parameters: Any, tokens: Any, unique_tokens: Any, R_D: Any, R_N: Any) -> Any:
    """Muennighoff et al. 2023: repeated tokens, and parameters in excess, are worth ever less."""
    E, A, B, alpha, beta = map(Expression, _ADDITIVE)

    def effective(total: Any, fresh: Any, decay: Any) -> Any:
        return fresh * (1 + decay * (1 - np.exp((1 - total / fresh) / decay)))

    unique = np.minimum(unique_tokens, tokens)
    best_size = (alpha * A / (beta * B) * unique**beta) ** (1 / alpha)
    size = effective(parameters, np.minimum(parameters, best_size), R_N)
    return _chinchilla(size, effective(tokens, unique, R_D), E, A, B, alpha, beta)


_ADDITIVE = {"E": POSITIVE, "A": POSITIVE, "B": POSITIVE, "alpha": EXPONENT, "beta": EXPONENT}
_DECAY = Prior(10.0, 30.0, 0.01, 1e4)
"""Of the order of ten repeats. The paper's runs fit equally well at two minima: this picks one."""

LAWS = {
    "chinchilla": Law.of(_chinchilla, **_ADDITIVE),
    "repeated": Law.of(_repeated, **_ADDITIVE, R_D=_DECAY, R_N=_DECAY),
}
