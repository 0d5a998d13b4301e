"""Draw the algorithm step by step, as steps.png."""

import numpy as np

from fastkmeans import plot

rng = np.random.default_rng(3)
X = np.repeat([[0, 0], [6, 1], [2.5, 6]], 300, axis=0) + rng.normal(size=(900, 2))
axes = plot.steps(X, start=[[-2, 1], [0, 3], [2, -2]], n_steps=4)
axes[0, 0].figure.savefig("steps.png", dpi=70)
print(f"Drew {axes.shape[1]} steps")
