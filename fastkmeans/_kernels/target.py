"""What the processor that Numba compiles for can do, and the tile sizes that follow from it.

Every use of a name that Numba does not document lives here, and `tests/test_target.py` pins each.
"""

import os

from numba.core import config
from numba.core.codegen import get_host_cpu_features

_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))
CPU = f"{config.CPU_NAME} {_features}"
BOUNDS_CHECKED = bool(config.BOUNDSCHECK)
MAX_THREADS: int = config.NUMBA_NUM_THREADS

# Runs the AVX-512 VNNI tile shape and arithmetic on plain LLVM vectors, so that any machine can
# test them.
EMULATE_VNNI = os.environ.get("FASTKMEANS_EMULATE_VNNI") == "1"

_ARM = bool(FEATURES & {"neon", "fp-armv8"})
REGISTER_BITS = 512 if "avx512bw" in FEATURES else 256 if "avx" in FEATURES else 128

VECTOR = 16 if EMULATE_VNNI else REGISTER_BITS // 32  # float32 values in a register

# A tile is a PANEL of rows, which is two blocks of LANES, by ROWS centres. Its sums take half of
# the registers: enough to hide the latency of two multiply-add pipes. Rows are also converted ROWS
# at a time.
LANES = max(VECTOR, 8)
PANEL = 2 * LANES
ROWS = 4 if _ARM and not EMULATE_VNNI else VECTOR // 2

HAS_HALF = _ARM or "f16c" in FEATURES
HAS_VNNI = EMULATE_VNNI or ("avx512vnni" if REGISTER_BITS == 512 else "avxvnni") in FEATURES
HAS_BYTE_DOT = HAS_VNNI or "avx2" in FEATURES
