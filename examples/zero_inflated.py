"""Simulated visits to a doctor: 35% of people never go, and the others go 3 times a year."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymix_stan as mx

rng = np.random.default_rng(1)
visits = pd.Series(rng.poisson(3, 400) * (rng.random(400) > 0.35), name="visits")

fits = {
    "Poisson": mx.Mixture("poisson", 1).fit(visits, seed=1),
    "zero-inflated": mx.Mixture([mx.PointMass(0), mx.Poisson()]).fit(visits, seed=1),
}
print(fits["zero-inflated"])
never = fits["zero-inflated"].membership([0]).iloc[0, 0]
print(f"\nSomeone with no visits is one who never goes with probability {never:.2f}\n")
print(mx.compare(fits)[["elpd", "elpd_diff", "dse"]].round(1))

figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for (name, fit), ax in zip(fits.items(), axes, strict=True):
    fit.plot(ax=ax).set_title(name)
figure.savefig("zero_inflated.png", dpi=120)
print("\nSaved zero_inflated.png")
