"""The `fastkmeans` command: cluster a file without writing code."""

from fastkmeans.cli._main import main

__all__ = ["main"]
