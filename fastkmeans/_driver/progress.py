"""The progress bar."""

from typing import Any

from .._optional import require


class Progress:
    """Shows the phase, the iteration and J on stderr, or does nothing."""

    def __init__(self, shown: bool) -> None:
        self._bar: Any = None
        if shown:
            layout = "{desc}: iteration {n_fmt}{postfix} [{elapsed}]"
            self._bar = require("tqdm.auto", "progress").tqdm(desc="starting", bar_format=layout)

    def phase(self, name: str) -> None:
        if self._bar is not None:
            self._bar.set_description_str(name, refresh=False)
            self._bar.reset()

    def step(self, cost: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"J = {cost:.6g}", refresh=False)
            self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
