"""Runs a command. The result goes to stdout; notices and errors go to stderr, one line each."""

import atexit
import gc
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from fastkmeans.cli._arguments import build_parser
from fastkmeans.cli._commands import COMMANDS
from fastkmeans.cli._reports import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: the process's arguments) and return its exit status."""
    args = build_parser().parse_args(argv)
    if argv is None:  # the process ends next, and collecting Numba's objects would only delay that
        atexit.register(gc.freeze)
    try:
        with _notices_on_stderr():
            report = COMMANDS[args.command](args)
        _write(json.dumps(report.facts) if args.json else "\n".join(report.lines), sys.stdout)
    except BrokenPipeError:
        # The reader (`| head`) has left. Python's last flush at exit would fail the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        _notify(f"error: {str(error) or type(error).__name__}")
        return 1
    except KeyboardInterrupt:
        _notify("interrupted")
        return 130
    return 0


def _write(text: str, stream: TextIO) -> None:
    """Print `text`, escaping what the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _notify(message: str) -> None:
    _write(f"fastkmeans: {printable(message)}", sys.stderr)


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _notify(record.getMessage())


@contextmanager
def _notices_on_stderr() -> Iterator[None]:
    """Show the library's log records and warnings for the length of the block."""
    logger, handler = logging.getLogger("fastkmeans"), _NoticeHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _notify(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
