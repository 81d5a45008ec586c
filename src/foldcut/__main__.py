"""The `foldcut` program."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress

_GC_THRESHOLD = 100_000  # more objects than the imports allocate, so a short run never collects
_EXIT_TERMINATED = 128 + signal.SIGTERM


def _raise_system_exit(*_: object) -> None:
    """Unwind the stack on SIGTERM, so that temporary files are removed. A second SIGTERM kills the process."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.exit(_EXIT_TERMINATED)


def main() -> None:
    """Run the command line, and exit without interpreter finalization, which takes a tenth of a short run."""
    gc.set_threshold(_GC_THRESHOLD)
    exit_status: object = None

    @atexit.register  # Registered first, so that it runs last.
    def exit_immediately() -> None:
        if isinstance(exit_status, int):
            with suppress(OSError, AttributeError):  # The normal exit path reports a full disk or a closed stream
                sys.stdout.flush()
                sys.stderr.flush()
                if exit_status == _EXIT_TERMINATED:
                    signal.raise_signal(signal.SIGTERM)  # The parent process sees the signal as the cause.
                os._exit(exit_status)

    signal.signal(signal.SIGTERM, _raise_system_exit)
    from foldcut import cli

    try:
        cli.main(prog_name="foldcut")
    except SystemExit as exit_request:
        exit_status = exit_request.code
        raise


if __name__ == "__main__":
    main()
