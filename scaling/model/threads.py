"""The matrices here are small, so more BLAS threads only contend for cores and reorder sums."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])

_controller = cache(ThreadpoolController)


def one_thread(function: Function) -> Function:
    @wraps(function)
    def limited(*arguments: Any, **options: Any) -> Any:
        with _controller().limit(limits=1):
            return function(*arguments, **options)

    return cast(Function, limited)
