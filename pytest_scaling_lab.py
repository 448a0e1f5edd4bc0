"""scaling-lab's pytest fixtures.

pytest imports this at every start, so it stands outside the packages and imports neither until a
fixture is used: a project with a `simulator` of its own is not disturbed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest


@pytest.fixture
def simulated_api() -> Iterator[Callable[..., Any]]:
    """`simulated_api(world, faults=, keys=, seed=, clock=)` serves an API on loopback at `.url`."""
    from simulator.server import serving
    from simulator.worlds import DEFAULT_WORLD

    with ExitStack() as stack:
        yield lambda world=DEFAULT_WORLD, **options: stack.enter_context(serving(world, **options))


@pytest.fixture
def mocked_api() -> Iterator[Callable[..., Any]]:
    """Like `simulated_api`, through `responses` with no socket, and at any `url=`."""
    import responses

    from simulator.testing.mock import mocking

    with responses.RequestsMock(assert_all_requests_are_fired=False) as mock, ExitStack() as stack:
        yield lambda *world, **options: stack.enter_context(mocking(*world, mock=mock, **options))
