"""foldcut's exceptions. Each message states the cause in the user's terms."""

from typing import Self


class FoldcutError(Exception):
    """The base class of foldcut's exceptions."""

    def about(self, name: str) -> Self:
        """Return an error of the same type whose message is prefixed with the input's `name`."""
        return type(self)(f"{name}: {self}")


class InputError(FoldcutError, ValueError):
    """One input is invalid. Other inputs are not affected."""


class SetupError(FoldcutError):
    """An invalid option, or a missing model, device, program or database. No input can be processed."""


class NotOfferedError(SetupError):
    """None of the servers runs the service that a method needs."""


class SearchError(FoldcutError):
    """A profile search failed or timed out."""


class UnavailableError(FoldcutError):
    """A service cannot be reached."""


class OverloadedError(FoldcutError):
    """A service's queue is full."""


class DeadlineError(FoldcutError):
    """The caller's deadline passed."""


class WorkerError(FoldcutError):
    """A worker process died on this input, or raised an internal error."""
