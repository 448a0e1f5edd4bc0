"""Every error that the toolkit raises on purpose. The CLI prints each as one sentence."""


class ScalingError(Exception):
    """A failure whose message says what happened and what to do next."""


class InputError(ScalingError, ValueError):
    """A file, option or argument cannot be used."""


class InvalidConfigError(InputError):
    """A configuration lies outside what the service accepts. Nothing was spent."""


class ClashError(InputError):
    """A user's file stands where a result would be written. Nothing was written."""

    @property
    def files(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return (
            f"Not replacing {self.files}: scaling did not write that, or it has been edited since. "
            "Move it away, or write somewhere else."
        )


class NotIdentifiedError(ScalingError):
    """The runs cannot determine the law. The message says which runs to add."""


class BudgetError(ScalingError):
    """The run would cross the budget, so it was not bought."""


class LedgerError(ScalingError):
    """A study's ledger cannot be opened or written."""


class ServiceError(ScalingError):
    """The service failed, and a run that was being submitted may have been charged."""


class AuthenticationError(ServiceError):
    """The key is missing or the service does not know it. Nothing was spent."""


class UnavailableError(ServiceError):
    """The service gave no usable reply within the allowed retries."""
