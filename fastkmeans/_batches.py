"""The small batches of a stream, for which setting an engine up would cost more than using it."""

import threading
from typing import Any

import numpy as np

from ._engines.base import Engine
from ._inputs import Data

_MOST_BYTES = 2**21
_MOST_USES = 128  # of one engine, whose frame suits the rows less as a stream drifts


class HeldBatch(Data):
    """A private copy of a batch, with an engine that serves later ones too."""

    def __init__(self, rows: np.ndarray, metric: str) -> None:
        super().__init__(np.array(rows, order="C"), metric)
        self.lock = threading.Lock()  # for readers of a model, who share the engine
        self._engine: Any = None
        self._uses = 1

    def engine(self, *settings: Any) -> Engine:
        self._engine = self._engine or super().engine(*settings)
        return self._engine

    def replace(self, rows: np.ndarray, unit: bool) -> bool:
        """Hold these rows instead, if the engine can take them."""
        alike = (rows.shape, rows.dtype, unit) == (self.given.shape, self.given.dtype, self.unit)
        if not (alike and self._uses < _MOST_USES and self._engine and self._engine.forget_rows()):
            return False
        np.copyto(self.given, rows)
        self._uses += 1
        return True


def hold(data: Data, metric: str, spare: HeldBatch | None) -> HeldBatch | None:
    """A copy of `data`, in the place of a spare one if it fits; None unless it is small."""
    if data.kind != "blocks" or len(data.values) > 1 or data.array.nbytes > _MOST_BYTES:
        return None
    if spare and spare.replace(data.array, data.unit):
        return spare
    return HeldBatch(data.array, metric)
