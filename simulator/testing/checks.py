"""Named checks: run together as one assertion, or as one pytest test each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

Subject = TypeVar("Subject")


class CheckError(AssertionError):
    """A property does not hold. For a fit, `table` has the arrays that the fitter was given."""

    def __init__(self, message: str, table: Any = None) -> None:
        super().__init__(message)
        self.table = table


@dataclass(frozen=True)
class Check:
    """Call it: it raises an AssertionError that begins with its name if the property fails."""

    name: str
    run: Callable[[], None]

    def __call__(self) -> None:
        __tracebackhide__ = True
        try:
            self.run()
        except AssertionError as error:
            table = getattr(error, "table", None)
            raise CheckError(f"{self.name}: {error}", table) from error.__cause__
        except Exception as error:
            raise CheckError(f"{self.name}: raised {type(error).__name__}: {error}") from error

    def __repr__(self) -> str:
        return self.name


def bind(properties: Iterable[Callable[[Subject], None]], subject: Subject) -> list[Check]:
    """Each property of the subject, as a check with the function's name."""
    return [Check(each.__name__, each.__get__(subject)) for each in properties]


def require(holds: object, otherwise: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not holds:
        raise AssertionError(otherwise)


def run_all(checks: Iterable[Check]) -> None:
    """Raise one AssertionError, with the first failure in full and a line for each other."""
    __tracebackhide__ = True
    failures = []
    for check in checks:
        try:
            check()
        except CheckError as error:
            failures.append(error)
    if failures:
        first, *rest = failures
        others = "".join(f"\n- {str(error).splitlines()[0]}" for error in rest)
        message = f"{first}\n\nAlso failed:{others}" if rest else str(first)
        raise CheckError(message, first.table) from first.__cause__


def parametrize(checks: Iterable[Check]) -> Any:
    """Decorate `def test_it(check): check()` to get one named pytest test for each check."""
    import pytest

    return pytest.mark.parametrize("check", list(checks), ids=repr)
