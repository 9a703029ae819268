"""The priors for groups: default fits of 50 groups of 200 rows, and Gibbs against NUTS.

    python benchmarks/groups.py [--seed N]
    python benchmarks/groups.py --samplers

The data have the structure that each prior describes.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from peers.protocol import Meter
from workloads import density_points

import pymix_stan as mx
from pymix_stan import backend, priors
from pymix_stan.posterior import report

MU, SIGMA = np.array([-4, 0, 3, 8]), np.array([1, 0.7, 1, 1.5])
NUTS = Path(__file__).with_name("groups_nuts.stan")
TRUNCATION, ALPHA, MU_PRIOR, PRECISION_PRIOR = 10, 3, (2, 6), (2, 2)


def simulate(kind: type, n_groups: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Values shaped (group, row)."""
    if kind is mx.CommonPlusGroupDP:
        means = np.column_stack([np.tile(MU[:2], (n_groups, 1)), rng.uniform(5, 15, n_groups)])
        component = rng.choice(3, (n_groups, n), p=[0.4, 0.3, 0.3])
        return rng.normal(np.take_along_axis(means, component, axis=1), SIGMA[component])
    weight = rng.dirichlet(np.ones(4), n_groups)
    if kind is mx.NestedDP:
        weight = weight[np.arange(n_groups) % 3]
    component = rng.multinomial(1, weight[:, None], (n_groups, n)).argmax(axis=2)
    return rng.normal(MU[component], SIGMA[component])


def fitted(model: mx.Mixture, y: np.ndarray, seed: int, **options) -> mx.Fit:
    groups = np.repeat(np.arange(len(y)), y.shape[1])
    return model.fit(y.ravel(), groups=groups, seed=seed, progress=False, **options)


def at_scale(kind: type, seed: int) -> str:
    y = simulate(kind, 50, 200, np.random.default_rng(seed))
    with Meter() as meter:
        fit = fitted(mx.Mixture("normal", kind()), y, seed)
    with Meter() as later:
        fit.summary()
    verdict = fit.diagnostics
    return (
        f"| `{kind.__name__}` | {meter.wall_seconds:.0f} | {meter.cpu_seconds:.0f} | "
        f"{verdict.ok} | {verdict.r_hat:.3f} | {verdict.ess:.0f} | {later.cpu_seconds:.1f} |"
    )


def by_nuts(kind: type, y: np.ndarray, points: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
    """The first group's density as (chain, draw, point), and the number of divergences."""
    grouping = [mx.HierarchicalDP, mx.CommonPlusGroupDP, mx.NestedDP].index(kind) + 1
    n_parts, rng = (1, len(y) + 1, len(y))[grouping - 1], np.random.default_rng(seed)
    data = {"grouping": grouping, "J": len(y), "n": y.shape[1], "y": y, "K": TRUNCATION}
    data |= {"n_parts": n_parts, "alpha": ALPHA, "n_points": len(points), "points": points}
    data |= {"mu_prior": MU_PRIOR, "precision_prior": PRECISION_PRIOR}
    # Each part starts with its components spread over the data.
    levels = (np.arange(TRUNCATION) + 0.5) / TRUNCATION
    spread = np.tile((np.quantile(y, levels) - MU_PRIOR[0]) / MU_PRIOR[1], (n_parts, 1))
    inits = [
        {"standard_mu": rng.permuted(spread, axis=1), "precision": np.ones(spread.shape)}
        for _ in range(4)
    ]
    run = backend.nuts(NUTS, data, inits, seed=seed, warmup=400, draws=600, adapt_delta=0.9)
    return run.values["first_density"], int(run.values["divergent__"].sum())


def both_samplers(weights, seed: int) -> str:
    kind = type(weights)
    y = simulate(kind, 6, 30, np.random.default_rng(seed))
    points = density_points(y[0])
    kernel = mx.Normal(priors.Normal(*MU_PRIOR), priors.Precision(priors.Gamma(*PRECISION_PRIOR)))
    fit = fitted(mx.Mixture(kernel, weights), y, seed)
    backend.install(NUTS)
    with Meter() as meter:
        nuts, divergences = by_nuts(kind, y, points, seed)
    both = fit.density_draws(points, group=0).to_numpy(), nuts
    cells = []
    for draws, seconds in zip(both, (fit.sampling.cpu_seconds, meter.cpu_seconds), strict=True):
        ess, r_hat = report.mixing(np.moveaxis(draws, 2, 0))
        cells.append(f"{ess.min() / seconds:,.0f} | {r_hat.max():.3f}")
    gap = np.abs(both[0].mean(axis=(0, 1)) - both[1].mean(axis=(0, 1))) / both[0].std(axis=(0, 1))
    return f"| `{kind.__name__}` | {' | '.join(cells)} | {divergences} | {gap.max():.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samplers", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mx.ConvergenceWarning)
    each = [
        mx.HierarchicalDP(ALPHA, 1, TRUNCATION),
        mx.CommonPlusGroupDP(1, truncation=TRUNCATION),
        mx.NestedDP(1, 1, TRUNCATION),
    ]
    if options.samplers:
        print("| Prior | Gibbs | R-hat | NUTS | R-hat | Divergences | Largest gap, sds |")
    else:
        print("| Prior | Wall s | CPU s | ok | R-hat | ESS | `summary()`, CPU s |")
    print("|---" + "|--:" * 6 + "|")
    for weights in each:
        seed = options.seed
        line = both_samplers(weights, seed) if options.samplers else at_scale(type(weights), seed)
        print(line, flush=True)


if __name__ == "__main__":
    main()
