"""Simulated event tables. The curves are the textbook formulas, not the package's."""

import numpy as np
import pandas as pd

RICH = (0.5, 1, 1.5, 2, 3)
VOLUME, SLOW, FAST, ABSORPTION = np.log([10, 0.3, 0.9, 4])


def concentration(route, theta, time, amount=100, duration=1):
    volume, k, *ka = np.exp(theta).T[..., None]
    if route == "infusion":
        rise = 1 - np.exp(-k * np.minimum(time, duration))
        return amount / duration / (volume * k) * rise * np.exp(-k * np.maximum(time - duration, 0))
    if route == "oral":
        return amount / volume * ka[0] / (ka[0] - k) * (np.exp(-k * time) - np.exp(-ka[0] * time))
    return amount / volume * np.exp(-k * time)


def event_table(route, time, y, **by_subject):
    n, m = y.shape
    time = np.broadcast_to(time, y.shape)
    samples = pd.DataFrame({"ID": np.repeat(np.arange(n) + 1, m), "TIME": time.ravel()})
    doses = pd.DataFrame({"ID": np.arange(n) + 1, "TIME": 0.0, "AMT": 100.0, **by_subject})
    if route == "infusion":
        doses["RATE"] = 100.0
    table = pd.concat([doses, samples.assign(DV=y.ravel())])
    return table.sort_values(["ID", "TIME"], ignore_index=True)


def two_populations(seed, n=30, route="infusion", sparse=False, noise=0.1):
    """The table, each subject's parameters, and whether it is a fast metaboliser."""
    rng = np.random.default_rng(seed)
    is_fast = np.arange(n) % 2
    theta = np.column_stack([np.full(n, VOLUME), np.where(is_fast, FAST, SLOW)])
    if route == "oral":
        theta = np.column_stack([theta, np.full(n, ABSORPTION)])
    theta += rng.normal(0, 0.15, theta.shape)
    time = np.array(RICH)
    if sparse:
        time = np.column_stack([rng.choice(RICH[:2], n), rng.choice(RICH[3:], n)])
    y = concentration(route, theta, time)
    y *= rng.lognormal(0, noise, y.shape)
    weight = 70 + 40 * (theta[:, 0] - VOLUME) + rng.normal(0, 5, n)
    return event_table(route, time, y, WT=weight), theta, is_fast
