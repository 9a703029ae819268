"""The velocities of 82 galaxies: a Dirichlet process mixture, with the clusters unknown."""

import matplotlib.pyplot as plt

import pymix_stan as mx

fit = mx.Mixture("normal", mx.DirichletProcess()).fit(mx.datasets.galaxies(), seed=1)
print(fit)

print("\nGalaxies in each cluster:", fit.partition().value_counts().sort_index().tolist())
print("\nThe number of clusters, which counts small passing ones and so is not that of groups")
print(fit.n_clusters().loc[lambda p: p >= 0.01].round(2).to_string())

figure, axes = plt.subplots(1, 3, figsize=(14, 4), width_ratios=[3, 2, 2], layout="constrained")
for kind, ax in zip(["density", "clusters", "similarity"], axes, strict=True):
    fit.plot(kind, ax)
figure.savefig("galaxies.png", dpi=120)
print("\nSaved galaxies.png")
