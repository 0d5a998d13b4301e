"""The asv suite (`suite`), and scripts that time fastkmeans beside its peers."""

import os

# Before NumPy is imported: such settings can hold scikit-learn back.
for _name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
    del os.environ[_name]
