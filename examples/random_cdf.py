"""The distribution of galaxy velocities, under a Dirichlet process on the distribution itself."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pymix_stan as mx

velocity = mx.datasets.galaxies()
prior = mx.RandomCDF(stats.norm(20, 6), mass=5)
posterior = prior.fit(velocity)

print(posterior)
print("\nThe distribution function, with 95% intervals")
print(posterior.cdf([10, 15, 20, 25, 30]).round(3))
print("\nThe share of galaxies in each range of velocity")
print(posterior.probability([0, 12, 18, 26], [12, 18, 26, np.inf]).round(3))

figure, axes = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
for ax, process, title in zip(axes, (prior, posterior), ("Prior", "Posterior"), strict=True):
    process.plot(np.linspace(4, 37, 600), seed=1, ax=ax)
    ax.set(title=title, xlabel="velocity (1000 km/s)")
figure.savefig("random_cdf.png", dpi=120)
print("\nSaved random_cdf.png")
