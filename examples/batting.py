"""Efron and Morris's 18 batters of 1970 in two ordered groups, beside the published WinBUGS run."""

import numpy as np
import pandas as pd

import pymix_stan as mx

PUBLISHED = {
    "p[0]": [0.231, 0.044, 0.098, 0.242],
    "p[1]": [0.315, 0.082, 0.245, 0.290],
    "delta": [0.441, 0.413, 0.015, 0.345],
    "beta[0]": [-1.230, 0.314, -2.217, -1.141],
    "beta[1]": [-0.789, 0.372, -1.125, -0.896],
    "MSE": [0.038, 0.018, 0.022, 0.032],
}

players = mx.datasets.batting()
fit = mx.BattingMixture(2).fit(players.hits, at_bats=players.at_bats, seed=1, draws=4000)
print(fit)

weight, p, beta, delta = (
    fit.idata.posterior[name].to_numpy().reshape(4 * 4000, -1)
    for name in ("weight", "p", "beta", "delta")
)
# "MSE" adds up the squared errors against the rest of the season, with each player's group drawn.
hits, at_bats, later = players[["hits", "at_bats", "rest_of_season"]].to_numpy().T
odds = weight[..., None] * p[..., None] ** hits * (1 - p[..., None]) ** (at_bats - hits)
is_better = np.random.default_rng(1).random(odds[:, 1].shape) < odds[:, 1] / odds.sum(axis=1)
mse = np.sum((np.where(is_better, p[:, [1]], p[:, [0]]) - later) ** 2, axis=1)

draws = pd.DataFrame(np.column_stack([p, delta, beta, mse]), columns=list(PUBLISHED))
ours = draws.describe([0.025, 0.5]).T[["mean", "std", "2.5%", "50%"]]
published = pd.DataFrame(PUBLISHED, ours.columns).T
print("\n", pd.concat({"published": published, "ours": ours}, axis=1).round(3), sep="")

rates = fit.rates()
print(f"\nSquared error of the raw averages:         {np.sum((hits / at_bats - later) ** 2):.4f}")
print(f"Squared error of the posterior mean rates: {np.sum((rates['mean'] - later) ** 2):.4f}")
