"""A quick slice of simulation-based calibration, and proof that it can fail."""

import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx
from pymix_stan import calibration, priors

LIKE = np.linspace(-1, 1, 12)
KERNEL = mx.Normal(priors.Normal(0, 1.5), priors.Precision(priors.Gamma(4, 3)))
WRONG = mx.Normal(priors.Normal(0, 1.5), priors.Precision(priors.Gamma(4, 9)))
WEIGHTS = [mx.Dirichlet(2, 2), mx.DirichletProcess(priors.Gamma(4, 4), truncation=5)]


@pytest.mark.parametrize("weights", WEIGHTS, ids=["finite", "dp"])
@pytest.mark.parametrize(("sampler", "replications"), [("gibbs", 50), ("nuts", 20)])
def test_right_prior_passes(weights, sampler, replications):
    model = mx.Mixture(KERNEL, weights)
    result = calibration.calibrate(model, LIKE, sampler=sampler, replications=replications, seed=1)
    assert result.ok, result.p_values


@pytest.mark.parametrize(("sampler", "weights"), [("gibbs", WEIGHTS[1]), ("nuts", WEIGHTS[0])])
def test_wrong_prior_fails(sampler, weights):
    model, truth = mx.Mixture(WRONG, weights), mx.Mixture(KERNEL, weights)
    result = calibration.calibrate(
        model, LIKE, sampler=sampler, replications=20, seed=1, truth=truth
    )
    assert not result.ok


def test_p_values_are_uniform_on_uniform_ranks_and_see_a_wrong_spread():
    rng = np.random.default_rng(1)
    p = calibration.Calibration(pd.DataFrame(rng.random((200, 2000)))).p_values
    assert (p < 0.1).mean() == pytest.approx(0.1, abs=4 * (0.09 / 2000) ** 0.5)
    assert not calibration.Calibration(pd.DataFrame(rng.beta(2, 2, (200, 1)))).ok


def test_command(capsys):
    assert (
        calibration.main(["--kernel", "binomial", "--weights", "RandomK", "--replications", "5"])
        == 0
    )
    assert "n_components" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        calibration.main(["--weights", "RandomK", "--sampler", "nuts"])
    assert "has only a Gibbs sampler" in capsys.readouterr().err


def test_rows_that_cannot_be_simulated_are_refused():
    with pytest.raises(ValueError, match="single, exact, unlabelled rows"):
        calibration.calibrate(mx.Mixture(KERNEL, 2), LIKE, sampler="gibbs", counts=2)
