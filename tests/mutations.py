"""Set each error bound to zero, in a copy of the source, and show that a test then fails.

usage: python -m tests.mutations
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .conftest import ROOT

MUTATIONS = [
    ("records.py", "np.expm1(terms * 2.0**-24)", "0"),
    ("records.py", "length * stage.usual_loss", "0"),
    ("records.py", "maximum(lost - stage.usual_loss, 0), stage.longest", "lost, 0"),
    ("records.py", "lost * (1.001 * SHORT_LENGTH + lost)", "0"),
    ("rings.py", "gather(uppers, rows) * _REACH", "gather(uppers, rows) * 0"),
    ("rings.py", "2 * job.table.rounding", "0.0"),
    ("keys.py", "UNDERFLOW = 2.0**-110", "UNDERFLOW = 0.0"),
    ("keys.py", " * (1 + 2.0**-14)", ""),
    ("keys.py", "4.004", "0"),
    ("keys.py", "squares < WILD / 2", "squares < np.inf"),
    ("keys.py", "= 1 + 2.0**-21,", "= 1.0,"),
    ("keys.py", ", 1 - 2.0**-21", ", 1.0"),
    ("verify.py", "job.table.rounding * rough", "0.0"),
    ("rough.py", "2.0**-25 <= scale", "scale"),
    ("rough.py", "scale <= 2.0**12", "scale"),
    ("verify.py", "error * job.source.unit", "0"),
    ("rough.py", "squares > 2.0**-80", "squares > 0"),
    ("rough.py", "squares < np.inf", "squares > 0"),
    ("centers.py", "job.inexact[0] = 1", "job.inexact[0] = 0"),
    ("screen.py", "lower_bound(best)) * 2.5", "lower_bound(best)) * 0"),
    ("screen.py", " | (upper == np.inf)", ""),
    ("points.py", "= 2.0**-47, 1e-300", "= 0.0, 1e-300"),
    ("points.py", "= 2.0**-47, 1e-300", "= 2.0**-47, 0.0"),
    ("sparse.py", "(2 * values[1] + 16) * 2.0**-24", "0.0"),
    ("accumulate.py", "_MOST_CANCELLATION = 2.0**16", "_MOST_CANCELLATION = 1e300"),
]


def is_caught(name, old, new):
    with tempfile.TemporaryDirectory() as folder:
        for part in "fastkmeans", "tests":
            shutil.copytree(ROOT / part, Path(folder, part))
        path = Path(folder, "fastkmeans", "_kernels", name)
        assert path.read_text().count(old) == 1, old
        path.write_text(path.read_text().replace(old, new))
        options = [
            "-xq",
            "--tb=no",
            "-k",
            "not target",
            "tests/test_bounds.py",
            "tests/test_engines.py",
        ]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True
        )
        return done.returncode == 1


if __name__ == "__main__":
    for mutation in MUTATIONS:
        print("caught" if is_caught(*mutation) else "MISSED", *mutation[:2], flush=True)
