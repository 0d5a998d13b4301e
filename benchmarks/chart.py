"""Draw the speed-ups from the saved output of `benchmarks.race`.

usage: python -m benchmarks.chart race.txt speedups.png
"""

import re
import sys
from pathlib import Path

TITLES = {"lloyd": "25 Lloyd iterations", "fit": "a default fit", "predict": "labelling new rows"}


def main(source: str, target: str) -> None:
    from matplotlib import pyplot

    text = Path(source).read_text()
    figure, axes = pyplot.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
    for ax, (job, title) in zip(axes, TITLES.items(), strict=True):
        races = dict(re.findall(rf"^{job} (\w+) k=.*?=> ([^\n]*)", text, re.M | re.S))
        least = [
            0 if "J above" in verdict else min(map(float, re.findall(r"([\d.]+)x ", verdict)))
            for verdict in races.values()
        ]
        ax.bar_label(ax.barh(list(races), least), [f"{x:.3g}x" if x else "J higher" for x in least])
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(title=title, xlim=(0, 1.2 * max(least)))
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.supxlabel("speed-up over the fastest peer", size="medium")
    figure.savefig(target, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
