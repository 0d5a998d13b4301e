import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", deadline=None, derandomize=True, database=None, max_examples=40)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def python(tmp_path):
    """Run code in a fresh interpreter, and return the words that it prints."""

    def run(code, **env):
        path, code = tmp_path / "program.py", textwrap.dedent(code)
        if not path.exists() or path.read_text() != code:  # a new date would void Numba's cache
            path.write_text(code)
        done = subprocess.run(
            [sys.executable, "program.py"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout.split()

    return run
