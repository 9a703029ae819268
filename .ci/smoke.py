"""Use each dependency once through the installed package: fit, print, compare, plot, save, load."""

import platform
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import pymix_stan as mx

matplotlib.use("Agg")
QUIET = {"seed": 1, "progress": False}


def check(fit, truth):
    """Hold a fit to the truth, and its saved copy to the fit."""
    summary = fit.summary().loc[list(truth)]
    assert (abs(summary["mean"] - pd.Series(truth)) < 5 * summary["sd"]).all(), summary
    with tempfile.TemporaryDirectory() as folder:
        fit.plot().figure.savefig(Path(folder, "fit.png"))
        fit.save(Path(folder, "fit.nc"))
        loaded = mx.load(Path(folder, "fit.nc"))
    assert str(loaded) == str(fit)
    assert loaded.idata.posterior.equals(fit.idata.posterior)
    pd.testing.assert_frame_equal(loaded.membership(), fit.membership())
    return loaded


rng = np.random.default_rng(1)
y = rng.normal(np.repeat([0, 6], 100))
fits = mx.fit_many(mx.Mixture("normal", 2), {"two": y}, **QUIET)
fits["one"] = mx.Mixture("normal", 1).fit(y, **QUIET)
check(fits["two"], {"mu[0]": 0, "mu[1]": 6})
assert mx.compare(fits).index.tolist() == ["two", "one"]

table = pd.DataFrame({"x": rng.uniform(1, 9, 200), "site": rng.choice(["a", "b"], 200)})
table["y"] = rng.normal(2 * np.log(table["x"]) + (table["site"] == "b"), 0.3)
fit = mx.Mixture(mx.Regression("y ~ np.log(x) + site"), 1).fit(table, **QUIET)
loaded = check(fit, {"coef[0, np.log(x)]": 2, "sigma[0]": 0.3})
pd.testing.assert_frame_equal(loaded.predict(table[:5]), fit.predict(table[:5]))

events = pd.DataFrame({"ID": np.repeat(range(12), 4), "TIME": [0, 1, 3, 6] * 12})
events["AMT"] = 100 * (events["TIME"] == 0)
volume, k = rng.lognormal(np.log([10, 0.2]), 0.15, (12, 2)).repeat(4, axis=0).T
level = 100 / volume * np.exp(-k * events["TIME"]) * rng.lognormal(0, 0.1, 48)
events["DV"] = level.where(events["AMT"] == 0)
check(mx.PopulationPK(1, "bolus").fit(events, **QUIET), {"mu[0, log_volume]": np.log(10)})

print(f"Passed on Python {platform.python_version()}, with NumPy {np.__version__}.")
