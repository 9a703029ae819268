"""ESS per CPU second of NUTS and of Gibbs, beside the choice that sampler="auto" makes.

    python benchmarks/samplers.py

The measure is that of compare.py, for one run of 500 draws a chain.
"""

import warnings

import numpy as np
import pandas as pd
from compare import MAX_R_HAT, diagnose, figure
from workloads import WORKS, density_points, four_normals

import pymix_stan as mx


def work(name: str) -> np.ndarray:
    return WORKS[name].data(np.random.default_rng(1))


RNG = np.random.default_rng(1)
DP = mx.Mixture("normal", mx.DirichletProcess())
CASES = {
    "faithful, K = 2": (mx.Mixture("normal", 2), work("faithful")),
    "four normals, K = 4, N = 1e4": (mx.Mixture("normal", 4), work("normals-1e4")),
    "galaxies, K = 5": (mx.Mixture("normal", 5), work("galaxies-dp")),
    "one normal, K = 3, N = 500": (mx.Mixture("normal", 3), RNG.normal(size=500)),
    "galaxies, DP": (DP, work("galaxies-dp")),
    "four normals, DP, N = 1e3": (DP, four_normals(1000, RNG)),
    "penguins, K = 3": (mx.Mixture("multivariate_normal", 3), work("penguins")),
    "ten items, K = 3": (mx.Mixture("latent_class", 3), work("ten-items-5000")),
}


def main() -> None:
    warnings.simplefilter("ignore")
    mx.install()
    print("| Work | NUTS | Gibbs | `auto` takes |\n|---|---:|---:|---|")
    for name, (model, y) in CASES.items():
        options = {"seed": 1, "progress": False, "budget": 1}
        chosen = model.fit(y, draws=8, **options).sampling.sampler
        cells = []
        for sampler in ("nuts", "gibbs"):
            fit = model.fit(y, sampler=sampler, draws=500, **options)
            found = diagnose(fit.density_draws(pd.DataFrame(density_points(y))).to_numpy())
            is_sound = found["r_hat"] <= MAX_R_HAT and not fit.diagnostics.divergences
            cells.append(figure(found["ess"] / fit.sampling.cpu_seconds, is_sound))
        print(f"| {name} | {' | '.join(cells)} | {chosen} |", flush=True)
    print("\n† R-hat was above 1.01, or there were divergences.")


if __name__ == "__main__":
    main()
