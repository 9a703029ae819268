"""The short programs in examples/stan have the log density of the fast ones, up to a constant."""

import json
from pathlib import Path

import numpy as np
import pytest

import pymix_stan as mx
from pymix_stan import backend

PLAIN = Path(__file__).parents[2] / "examples" / "stan"
STEP = 1e-5


def example(program):
    return json.loads((mx.stan_path() / "data" / f"{program}.json").read_text())


def as_finite(values):
    """The plain program's parameters, and those of them that are free to vary."""
    weight, (mu, sigma) = values["weight"], values["theta"].T
    return {"weight": weight, "mu": mu, "sigma": sigma}, [*weight[:-1], *mu, *sigma]


def as_dp(values):
    weight, rate, alpha = values["weight"], values["theta"][:, 0], values["alpha"]
    stick = (weight / weight[::-1].cumsum()[::-1])[:-1]
    return {"alpha": alpha, "stick": stick, "rate": rate}, [alpha, *stick, *rate]


@pytest.mark.parametrize(
    ("fast", "plain", "convert", "sizes"),
    [
        ("finite_mixture", "plain_finite", as_finite, {"raw": 4, "raw_stick": 1}),
        ("dp_mixture", "plain_dp", as_dp, {"raw": 12, "raw_alpha": 1, "raw_stick": 11}),
    ],
)
def test_the_densities_differ_by_the_jacobian_between_them(fast, plain, convert, sizes):
    data, cuts = example(fast), np.cumsum([*sizes.values()])
    gaps = []
    for point in np.random.default_rng(1).uniform(-1, 1, (4, cuts[-1])):
        steps = STEP * np.eye(len(point))
        points = [point, *(point + steps), *(point - steps)]
        raws = [dict(zip(sizes, np.split(each, cuts[:-1]), strict=True)) for each in points]
        values = backend.generate(fast, data, raws, seed=1, digits=17).values
        named, free = zip(
            *(convert({name: x[i, 0] for name, x in values.items()}) for i in range(len(raws))),
            strict=True,
        )
        above, below = np.split(np.array(free[1:]), 2)
        log_jacobian = np.linalg.slogdet((above - below) / (2 * STEP))[1]
        own = backend.log_density(PLAIN / f"{plain}.stan", data, named[0], jacobian=False)[0]
        gaps.append(own + log_jacobian - backend.log_density(fast, data, raws[0])[0])
    assert np.ptp(gaps) < 1e-6


def test_the_batting_densities_differ_by_a_shift_of_the_logits():
    data, rng = example("batting_mixture") | {"K": 3}, np.random.default_rng(1)
    data |= {"dirichlet_shape": [1, 2, 3], "first_logit_sd": 0.7}
    gaps = []
    for _ in range(4):
        point = {"weight": rng.dirichlet([1, 1, 1]), "delta": rng.exponential(size=2)}
        beta = np.cumsum([rng.normal(), *point["delta"]])
        plain = point | {"first_logit": beta[0]}
        fast = point | {"mean_logit": point["weight"] @ beta}
        own = backend.log_density(PLAIN / "plain_batting.stan", data, plain)[0]
        gaps.append(own - backend.log_density("batting_mixture", data, fast)[0])
    assert np.ptp(gaps) < 1e-9


def test_each_plain_program_has_at_most_sixty_lines():
    lengths = [len(file.read_text().splitlines()) for file in PLAIN.glob("*.stan")]
    assert len(lengths) == 3
    assert max(lengths) <= 60
