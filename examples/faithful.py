"""Short and long eruptions of Old Faithful: a mixture of two normals."""

import matplotlib.pyplot as plt

import pymix_stan as mx

eruptions = mx.datasets.faithful().eruptions
fit = mx.Mixture("normal", 2).fit(eruptions, seed=1)
print(fit)

print("\nThe chance that an eruption of each length is of the long kind")
minutes = [2.0, 2.7, 3.0, 4.0]
for length, chance in zip(minutes, fit.membership(minutes)[1], strict=True):
    print(f"  {length} minutes: {chance:.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
fit.plot("density", left)
fit.plot("membership", right)
figure.savefig("faithful.png", dpi=120)
print("\nSaved faithful.png")
