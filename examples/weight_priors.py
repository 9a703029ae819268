"""What each weight prior says about the number of clusters, before any data are seen."""

import matplotlib.pyplot as plt
import numpy as np

import pymix_stan as mx

ROWS = 82
WEIGHTS = [
    mx.Dirichlet(10),
    mx.SparseDirichlet(10),
    mx.RandomK(),
    mx.DirichletProcess(alpha=1),
    mx.DirichletProcess(),
    mx.PitmanYor(0.25, alpha=1),
]

figure, (at_82, growth) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
sizes = np.unique(np.geomspace(1, 10_000, 13).round())
print(f"Clusters among {ROWS} rows\n mean     sd  P(1)")
for weights in WEIGHTS:
    probability = weights.prior_clusters(ROWS)
    mean = probability @ probability.index
    sd = np.sqrt(probability @ (probability.index - mean) ** 2)
    print(f"{mean:5.2f}  {sd:5.2f}  {probability[1]:.2f}  {weights}")
    at_82.plot(probability.loc[:20], marker="o", markersize=4, label=repr(weights))
    growth.loglog(sizes, [p @ p.index for p in map(weights.prior_clusters, sizes)])

print("\nPriors under which those rows form 6 clusters on average")
print("alpha fixed:", mx.DirichletProcess.expecting(6, ROWS))
print("sd of 4:    ", mx.DirichletProcess.expecting(6, ROWS, sd=4))
print("sd of 4:    ", mx.PitmanYor.expecting(6, ROWS, sd=4))

at_82.set(
    xlabel=f"clusters among {ROWS} rows", ylabel="prior probability", xticks=[1, 5, 10, 15, 20]
)
growth.set(xlabel="rows", ylabel="expected clusters")
figure.legend(loc="outside lower center", ncols=2, frameon=False)
figure.savefig("weight_priors.png", dpi=120)
print("\nSaved weight_priors.png")
