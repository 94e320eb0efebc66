"""What a command needs of its process: messages on stderr, signals as Ctrl-C, and errors as one line."""

import ctypes
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import FrameType

from sb3_pg_extras.experiments.errors import USER_ERRORS, describe


class _Signalled(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the signal's number as its argument."""


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second signal must not break off the save that the first one started.
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
        raise _Signalled(number)


class _SayOnce(logging.StreamHandler):
    """Leaves out a message that it has already shown, as from each of many episodes or algorithms."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.said:
            self.said.add(record.getMessage())
            super().emit(record)


@contextmanager
def _command_process(verbose: bool) -> Iterator[None]:
    """Set up logging, signals and the import path, and put them back afterwards for a caller of ``main``."""
    logger, handler = logging.getLogger("sb3_pg_extras"), _SayOnce()
    with ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO if verbose else logging.WARNING)
        logger.addHandler(handler)
        undo.callback(logger.removeHandler, handler)
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.signal(number, _interrupt))
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A pipe on Windows has a code page that cannot spell every path.
            undo.callback(sys.stdout.reconfigure, errors=sys.stdout.errors)
            sys.stdout.reconfigure(errors="backslashreplace")
        # Users' envs and wrappers in the working folder can be imported, as they can under "python -m".
        if (folder := os.getcwd()) not in sys.path:
            sys.path.append(folder)
            undo.callback(sys.path.remove, folder)
        yield


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Send what an env prints to stderr, so that stdout holds only the result. PyBullet even prints from C."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def run_command(command: Callable[[], int | None], verbose: bool) -> int:
    """Run a command and return the exit code: its own or 0, 1 after an error, and 128 plus the number of a signal."""
    try:
        with _command_process(verbose):
            return command() or 0
    except KeyboardInterrupt as interrupt:
        print("sb3-pg: interrupted", file=sys.stderr)
        return 128 + (interrupt.args[0] if isinstance(interrupt, _Signalled) else signal.SIGINT)
    except Exception as error:
        if os.environ.get("SB3_PG_TRACEBACK"):
            raise
        hint = "" if isinstance(error, USER_ERRORS) else " (SB3_PG_TRACEBACK=1 shows where)"
        print(f"sb3-pg: error: {describe(error)}{hint}", file=sys.stderr)
        return 1
