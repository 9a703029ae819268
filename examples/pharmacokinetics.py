"""Find slow and fast metabolisers in a simulated infusion study."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymix_stan as mx

# Two populations of 15 with a volume of 10 L and elimination rates of 0.3 and 0.9 an hour. Each
# subject gets 100 mg over one hour, and is sampled five times with 10% error.
rng = np.random.default_rng(1)
is_fast = np.repeat([False, True], 15)
weight = rng.normal(np.where(is_fast, 78, 62), 7)  # the fast metabolisers are heavier
volume = 10 * np.exp(0.012 * (weight - 70) + rng.normal(0, 0.1, 30))
elimination = np.where(is_fast, 0.9, 0.3) * rng.lognormal(0, 0.15, 30)
hours = np.array([0.5, 1, 1.5, 2, 3])

events = []
for i, (v, k) in enumerate(zip(volume, elimination, strict=True)):
    rise = 100 / (v * k) * (1 - np.exp(-k * np.minimum(hours, 1)))
    measured = rise * np.exp(-k * np.maximum(hours - 1, 0)) * rng.lognormal(0, 0.1, len(hours))
    events.append({"ID": i + 1, "TIME": 0, "AMT": 100, "RATE": 100, "WT": weight[i]})
    events += [{"ID": i + 1, "TIME": t, "DV": y} for t, y in zip(hours, measured, strict=True)]
table = pd.DataFrame(events)

fits = {
    name: mx.PopulationPK(weights, route="infusion").fit(table, covariates=["WT"], seed=1)
    for name, weights in {"one": 1, "two": 2, "Dirichlet process": mx.DirichletProcess()}.items()
}
print(f"Truth: log volume {np.log(10):.2f}; log elimination {np.log([0.3, 0.9]).round(2)}")
for name in ("two", "Dirichlet process"):
    print(f"\n{fits[name]}\n")
    print(
        pd.crosstab(np.where(is_fast, "fast", "slow"), fits[name].partition(), rownames=["truth"])
    )
print("\nLeaving out one subject at a time")
print(mx.compare(fits).iloc[:, :5].round(1))

kinds = ("curves", "population", "clearance", "WT", "predictive")
figure, axes = plt.subplots(2, len(kinds), figsize=(20, 7.5), layout="constrained")
for row, name in zip(axes, ("two", "Dirichlet process"), strict=True):
    for ax, kind in zip(row, kinds, strict=True):
        fits[name].plot(kind, ax)
    row[0].set_title(f"Weights: {name}")
figure.savefig("pharmacokinetics.png", dpi=90)
print("\nSaved pharmacokinetics.png")
