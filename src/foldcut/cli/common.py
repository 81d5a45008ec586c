"""Logging and exit statuses, which all commands share."""

import logging
import os
import sys
from typing import Any

import click

from foldcut.core.text import to_printable
from foldcut.errors import FoldcutError, SetupError

EXIT_INPUT_FAILED, EXIT_USAGE_ERROR = 1, 2

log = logging.getLogger("foldcut")


class CommandGroup(click.Group):
    """A command group that converts foldcut's errors to a line on standard error and an exit status."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, context_settings={"help_option_names": ["-h", "--help"]}, **kwargs)

    def invoke(self, context: click.Context) -> Any:
        """Run the command in `context`, and return its value. A FoldcutError or OSError is logged and ends the run."""
        # The work is spread over processes, so a thread pool in NumPy would only cost start-up time.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if not log.handlers:
            log.addHandler(_StderrHandler())
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click exits silently
        except (FoldcutError, OSError) as error:
            log.error("%s", error)
            context.exit(EXIT_USAGE_ERROR if isinstance(error, SetupError) else EXIT_INPUT_FAILED)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"foldcut: {to_printable(record.getMessage())}", file=sys.stderr)  # the progress bar swaps sys.stderr


inputs_argument = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
