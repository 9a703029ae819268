"""Simulated lifetimes, some censored: early failures and wear-out, as two Weibulls."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymix_stan as mx

rng = np.random.default_rng(1)
early = rng.random(200) < 0.3
life = np.where(early, rng.weibull(1.5, 200), 8 * rng.weibull(5, 200))
watched = rng.uniform(4, 14, 200)
years = pd.Series(np.minimum(life, watched), name="years")
# A part that still worked when last seen fails at some time from then on.
data = mx.Intervals(years, years.mask(life > watched, np.inf))

fit = mx.Mixture("weibull", 2).fit(data, seed=1)
print(fit)
print(f"\n{np.sum(life > watched)} of 200 lifetimes are censored. The share that survives:")
for year, (mean, lower, upper) in fit.cdf(pd.Series([1, 5, 8], [1, 5, 8])).iterrows():
    print(f"  year {year}: {1 - mean:.2f} ({1 - upper:.2f} to {1 - lower:.2f})")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
fit.plot("density", left)
fit.plot("predictive", right)
figure.savefig("survival.png", dpi=120)
print("\nSaved survival.png")
