"""An inverted-file index: a search looks only at the vectors in the clusters nearest to it."""

import numpy as np

import fastkmeans as fk

rng = np.random.default_rng(0)
vectors = rng.standard_normal((100_200, 96), np.float32)  # stand-ins for real embeddings
vectors += rng.standard_normal((300, 96), np.float32)[rng.integers(300, size=len(vectors))]
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
queries, vectors = vectors[:200], vectors[200:]

index = fk.kmeans(vectors, 256, metric="cosine", effort="quick", random_state=0)
members = np.split(np.argsort(index.labels), np.cumsum(index.sizes)[:-1])


def search(query: np.ndarray, n_probes: int = 4) -> int:
    clusters = np.argsort(index.centers @ query)[-n_probes:]
    rows = np.concatenate([members[cluster] for cluster in clusters])
    return rows[(vectors[rows] @ query).argmax()]


found = [search(query) == (vectors @ query).argmax() for query in queries]
print(f"4 of 256 clusters hold the nearest vector for {np.mean(found):.0%} of the queries")
