"""Simulated methylation levels: a mixture of three betas on (0, 1)."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymix_stan as mx

rng = np.random.default_rng(1)
state = rng.choice(3, 500, p=[0.45, 0.2, 0.35])
a, b = np.array([[2, 20], [15, 15], [25, 3]])[state].T
level = pd.Series(rng.beta(a, b), name="methylation level")

fit = mx.Mixture("beta", 3).fit(level, seed=1)
print(fit)
print(f"\n{(fit.partition() == state).mean():.1%} of the sites are put in their true state")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
fit.plot("density", left)
fit.plot("membership", right)
figure.savefig("proportions.png", dpi=120)
print("\nSaved proportions.png")
