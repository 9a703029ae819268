"""The closed forms against an ODE solver, in Python and through Stan's log density."""

import json
import subprocess
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import pymix_stan as mx
from pymix_stan import backend
from pymix_stan.models.pk.events import read

# (time, amount, duration); the second infusion overlaps the first.
DOSES = [(0, 100, 2), (1.5, 50, 1), (6, 80, 0.5)]
TIMES = np.array([0.3, 1.5, 1.8, 2.2, 6, 6.2, 12])
ROUTES = ("infusion", "bolus", "oral")


def solved(route, theta):
    """Concentrations at TIMES; a sample at the time of a dose comes first."""
    volume, k, ka = np.exp([*theta, 0][:3])
    ends = [time + duration for time, _, duration in DOSES]
    state, found = np.zeros(2), {}
    for start, stop in pairwise(sorted({*TIMES, *ends, *(dose[0] for dose in DOSES)})):
        rate = sum(a / d for t, a, d in DOSES if t <= start < t + d) * (route == "infusion")
        if route != "infusion":
            state[int(route == "bolus")] += sum(a for t, a, _ in DOSES if t == start)

        def slope(_, amounts, rate=rate):
            return [-ka * amounts[0], rate + ka * amounts[0] - k * amounts[1]]

        path = integrate.solve_ivp(slope, (start, stop), state, "DOP853", rtol=1e-12, atol=1e-14)
        state = path.y[:, -1]
        found[stop] = state[1] / volume
    return np.array([found[time] for time in TIMES])


def table(route, y):
    rows = []
    for i, own in enumerate(y):
        rows += [{"ID": i, "TIME": t, "DV": value} for t, value in zip(TIMES, own, strict=True)]
        rows += [
            {"ID": i, "TIME": t, "AMT": a, "RATE": a / d * (route == "infusion"), "WT": 60 + i**2}
            for t, a, d in DOSES
        ]
    return pd.DataFrame(rows)


def subjects(route):
    """Their oral rates are far apart, equal, all but equal and flipped."""
    theta = np.array([[2, -1, 0.7], [2.3, -0.5, -0.5], [1.8, -1.2, -1.2 + 1e-9], [2.1, -0.3, -1]])
    return theta[:, : 2 + (route == "oral")]


@pytest.mark.parametrize("route", ROUTES)
def test_python_curves_solve_the_equations(route):
    theta = subjects(route)
    truth = np.array([solved(route, row) for row in theta])
    schedule = read(table(route, truth), route, "combined").schedule
    np.testing.assert_allclose(schedule.concentration(theta), truth.ravel(), rtol=1e-9)


def log_posterior(data, route, error, y, point):
    """The model by SciPy, less constants, as a density of Stan's unconstrained parameters."""
    d, n = data["d"], 2 + (route == "oral")
    theta = point["raw_theta"].reshape(n, -1).T + data["mu_mean"][:n]
    mu = data["mu_mean"] + point["raw_mu"].reshape(d, 2).T * data["mu_sd"]
    total = 0.0
    if route == "oral":
        free = 4 * (mu[:, 2] - data["mu_mean"][2])
        mu[:, 2] = mu[:, 1] + np.logaddexp(0, free) / 4
        total += special.log_expit(free).sum()
    total += stats.norm.logpdf(mu, data["mu_mean"], data["mu_sd"]).sum()
    total += stats.norm.logpdf(point["raw_scale"], *np.array(data["sd_prior"]).T[1:]).sum()
    sd, sigma = np.split(np.exp(point["raw_scale"]), [d])

    def correlation(raw):
        root = np.eye(d)
        root[np.tril_indices(d, -1)] = raw
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return root @ root.T

    raw, below = point["raw_correlation"], np.tril_indices(d, -1)
    slopes = [(correlation(raw + h) - correlation(raw - h))[below] for h in 1e-5 * np.eye(len(raw))]
    total += np.linalg.slogdet(slopes)[1] + np.linalg.slogdet(correlation(raw))[1]

    weight = special.expit(point["raw_stick"] * [1, -1])
    points, cov = np.hstack([theta, data["covariate"]]), correlation(raw) * np.outer(sd, sd)
    terms = [stats.multivariate_normal.logpdf(points, centre, cov) for centre in mu]
    total += np.log(weight).sum() + special.logsumexp(terms, 0, weight[:, None]).sum()

    level = np.array([solved(route, row) for row in theta])
    errors = {
        "lognormal": stats.lognorm(sigma[0], scale=level),
        "additive": stats.norm(level, sigma[0]),
        "combined": stats.norm(level, np.hypot(sigma[0], sigma[-1] * level)),
    }[error]
    return total + np.where(y < 1, errors.logcdf(1), errors.logpdf(y)).sum()


@pytest.mark.parametrize(
    ("route", "error"), list(zip(ROUTES, ("lognormal", "additive", "combined"), strict=True))
)
def test_stan_has_the_stated_posterior(route, error, tmp_path):
    rng, theta = np.random.default_rng(1), subjects(route)
    y = np.array([solved(route, row) for row in theta]) * rng.lognormal(0, 0.1, (4, len(TIMES)))
    assert (y < 1).any()
    mx.PopulationPK(2, route, error).export(tmp_path, table(route, y), covariates="WT", lloq=1)
    data, start = (json.loads((tmp_path / f).read_text()) for f in ("data.json", "init_1.json"))
    for name in ("anchor", "blur", "band_level", "band_sums"):
        del data[name]
    data["n_bands"] = 0
    gaps = []
    # In the last, each subject is too far from both components for a plain sum of densities.
    for shift, within in ((0, -1), (0.2, -2), (0, -4.5)):
        point = {name: rng.normal(0, 0.5, len(values)) for name, values in start.items()}
        point["raw_theta"] = (theta + shift - data["mu_mean"][: theta.shape[1]]).T.ravel()
        point["raw_scale"][:2] = within
        in_stan, gradient = backend.log_density("pk_mixture", data, point)
        assert np.isfinite(gradient).all()
        gaps.append(in_stan - log_posterior(data, route, error, y, point))
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize(
    ("program", "method"),
    [
        ("pk_mixture", ["num_warmup=150", "num_samples=20"]),
        ("pk_gibbs", ["algorithm=fixed_param", "num_samples=1"]),
    ],
)
def test_the_shipped_data_run_in_plain_cmdstan(program, method, tmp_path):
    data, output = mx.stan_path() / "data" / f"{program}.json", tmp_path / "draws.csv"
    command = [backend.executable(program), "sample", *method, "random", "seed=1"]
    command += ["data", f"file={data}", "output", f"file={output}"]
    subprocess.run(command, check=True, capture_output=True)
    sigma = pd.read_csv(output, comment="#").filter(regex=r"^sigma\.").to_numpy()
    assert 0.02 < np.median(sigma) < 0.3
