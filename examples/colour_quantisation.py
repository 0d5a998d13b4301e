"""Redraw a photograph in 16 colours, as quantised.png. The uint8 pixels are read in place."""

import numpy as np
from matplotlib import cbook, image

import fastkmeans as fk

photo = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
result = fk.kmeans(photo.reshape(-1, 3), 16, random_state=0)

palette = result.centers.round().astype(np.uint8)
image.imsave("quantised.png", np.hstack([photo, palette[result.labels].reshape(photo.shape)]))
print(f"A channel is off by {np.sqrt(result.cost / 3):.1f} of 255 (root mean square)")
