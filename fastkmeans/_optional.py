"""Imports of the packages that only some features need."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this feature needs {error.name}, from the '{extra}' extra: "
            f'run pip install ".[{extra}]" in the fastkmeans source folder'
        ) from error
