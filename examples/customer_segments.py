"""Find out how many segments a table of simulated customers has, and describe each."""

import numpy as np
import pandas as pd

import fastkmeans as fk

rng = np.random.default_rng(0)
habits = np.array([[2, 30, 200], [25, 20, 12], [4, 250, 60], [30, 160, 8]])
customers = pd.DataFrame(
    habits[rng.integers(len(habits), size=20_000)] * rng.lognormal(0, 0.25, (20_000, 3)),
    columns=["orders per year", "basket value", "days since order"],
)

# Distances mix the columns, so put them on one scale first.
features = np.log(customers)
features = (features - features.mean()) / features.std()

choice = fk.choose_k(features, range(2, 11), random_state=0)
print(choice, end="\n\n")
if choice.model is not None:
    print(customers.groupby(choice.model.labels).median().round().assign(size=choice.model.sizes))
