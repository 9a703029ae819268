"""The model of pk_mixture.stan in PyMC with nutpie, for one infusion a subject and lognormal error.

It reads the folder that `PopulationPK.export` wrote, so it has our priors and our starts for free.
"""

import json
import sys
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from protocol import CHAINS, Meter, Outcome

WARMUP, DRAWS = 400, 1000


def build(data: dict[str, np.ndarray]) -> pm.Model:
    n, k, who = int(data["N"]), int(data["K"]), data["subject"] - 1
    with pm.Model() as model:
        weight = pm.Dirichlet("weight", np.ones(k))
        mu = pm.Normal("mu", data["mu_mean"], data["mu_sd"], shape=(k, 2))
        scale = pm.LogNormal("scale", data["sd_prior"][:, 1], data["sd_prior"][:, 2])
        correlation = 2 * pm.Beta("half_correlation", 2, 2) - 1  # LKJ(2) in two dimensions
        theta = pm.Flat("theta", shape=(2, n))
        first, second = ((theta[j] - mu[:, j, None]) / scale[j] for j in (0, 1))
        rest = 1 - correlation**2
        terms = (
            pt.log(weight)[:, None] - (first**2 + (second - correlation * first) ** 2 / rest) / 2
        )
        log_det = pt.log(scale[0] * scale[1]) + pt.log(rest) / 2
        pm.Potential("population", pt.logsumexp(terms, axis=0).sum() - n * log_det)

        duration, rate = data["duration"][who], pt.exp(theta[1])[who]
        during = np.minimum(data["time"], duration)
        log_level = np.log(data["amount"][who] / duration) - (theta[0] + theta[1])[who]
        log_level += pt.log(-pt.expm1(-rate * during)) - rate * (data["time"] - during)
        pm.Normal("y", log_level, scale[2], observed=np.log(data["y"]))
    return model


def main(folder: Path, seed: int) -> None:
    data, start = (
        {name: np.array(x) for name, x in json.loads((folder / file).read_text()).items()}
        for file in ("data.json", "init_1.json")
    )
    initial = {
        "theta": data["anchor"].T,
        "mu": data["mu_mean"] + data["mu_sd"] * start["raw_mu"].reshape(2, -1).T,
        "scale": np.exp(start["raw_scale"]),
    }
    compiled = nutpie.compile_pymc_model(
        build(data), initial_points=initial, jitter_rvs=set(), freeze_model=True
    )
    options = {"seed": seed, "save_warmup": False, "progress_bar": False}
    nutpie.sample(compiled, chains=1, tune=10, draws=2, maxdepth=1, **options)  # untimed warm start
    with Meter() as meter:
        trace = nutpie.sample(compiled, chains=CHAINS, tune=WARMUP, draws=DRAWS, **options)
    weight, mu, scale, half = (
        trace.posterior[name].to_numpy() for name in ("weight", "mu", "scale", "half_correlation")
    )
    order = np.argsort(mu.sum(axis=-1), axis=-1)
    columns = [
        np.take_along_axis(weight, order, axis=-1)[..., :1],
        np.take_along_axis(mu, order[..., None], axis=-2).reshape(*half.shape, -1),
        scale[..., :2],
        2 * half[..., None] - 1,
        scale[..., 2:],
    ]
    figures = meter.figures() | {"divergences": int(trace.sample_stats["diverging"].sum())}
    Outcome(np.concatenate(columns, axis=-1), figures).write(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
