"""Every kernel for tables gets all that a scalar fit gets, under every weight prior."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pymix_stan as mx
from pymix_stan import backend, kernels, weights
from pymix_stan.kernels.scalar.kernel import ScalarKernel
from pymix_stan.weights.covariates import CovariateWeights

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymix_stan.ConvergenceWarning", "ignore:Leave-one-out"
)

RNG = np.random.default_rng(1)
GROUP = np.arange(60) % 2
POINTS = pd.DataFrame(
    RNG.beta(3 + 12 * GROUP[:, None], 15 - 12 * GROUP[:, None], (60, 2)), columns=["x", "y"]
)
POINTS.index = [f"row {i // 2}" for i in range(60)]
CASES = {
    "multivariate_normal": (mx.MultivariateNormal(), POINTS),
    "bivariate_beta": (mx.BivariateBeta(), POINTS),
    "latent_class": (
        mx.LatentClass(),
        POINTS.round().assign(word=RNG.choice([*"abc"], 60), again=GROUP),
    ),
    "regression": (mx.Regression("y ~ x"), POINTS),
}
WEIGHTS = {
    "Dirichlet": mx.Dirichlet(2),
    "SparseDirichlet": mx.SparseDirichlet(4),
    "StickBreaking": mx.StickBreaking([2, 1], [1, 3]),
    "DirichletProcess": mx.DirichletProcess(),
    "PitmanYor": mx.PitmanYor(0.1),
    "RandomK": mx.RandomK(range(1, 6)),
    "LogitWeights": mx.LogitWeights(2, "~ z"),
    "ProbitSticks": mx.ProbitSticks("~ z"),
}


def test_every_kernel_has_a_case():
    assert set(CASES) == {
        name for name, kind in kernels.REGISTRY.items() if not issubclass(kind, ScalarKernel)
    }
    assert {
        name for name, kind in weights.REGISTRY.items() if issubclass(kind, CovariateWeights)
    } <= set(WEIGHTS)


@pytest.mark.parametrize("prior", WEIGHTS)
@pytest.mark.parametrize("name", CASES)
def test_every_result(name, prior, tmp_path):
    kernel, data = CASES[name]
    if hasattr(WEIGHTS[prior], "formula"):
        data = data.assign(z=GROUP + np.linspace(0, 1, 60))
    model = mx.Mixture(kernel, WEIGHTS[prior])
    fit = model.fit(data, seed=1, chains=2, draws=50, progress=False)
    assert type(kernel).__name__ in str(fit)
    np.testing.assert_allclose(fit.membership().sum(axis=1), 1)
    np.testing.assert_allclose(fit.idata.posterior["weight"].sum("component"), 1)
    assert fit.partition().index.equals(data.index)
    assert fit.n_clusters().sum() == pytest.approx(1)
    assert np.isfinite(fit.loo().elpd)
    assert len(fit.simulate(3, seed=1)) == 3
    fit.save(tmp_path / "fit.nc")
    for copy in (mx.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert copy.model == fit.model
        pd.testing.assert_frame_equal(copy.density(data), fit.density(data))
    drawn = model.sample_prior(data, seed=1, draws=20)
    assert np.isfinite(drawn.log_density(data)).all()


@pytest.mark.parametrize("name", CASES)
def test_plots_relabelling_and_export(name, tmp_path):
    kernel, data = CASES[name]
    model = mx.Mixture(kernel, 2)
    fit = model.fit(data, seed=1, chains=2, draws=100, progress=False)
    for kind in (None, "similarity", "clusters", "trace"):
        assert any(ax.has_data() for ax in np.ravel(fit.plot(kind)))
    plt.close("all")
    for method in ("ecr", "pivot", "order", "weight"):
        np.testing.assert_allclose(fit.relabel(method).log_density(data), fit.log_density(data))
    exported = model.export(tmp_path, data, seed=1)
    assert "total_log_lik" in backend.stanc("--info", exported)
    assert "#include" not in exported.read_text()
