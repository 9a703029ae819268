"""PYMIX_STAN_TEST_SEED_SHIFT=1 (or 2, 3, ...) runs the suite on other random numbers.

On another processor the same seed gives other draws, so a test must pass for almost any seed.
The shift changes each seed that a test, a doctest, a page or an example gives to the package,
to `numpy.random.default_rng` or to pandas' `sample`. The fixed seeds inside the package and
other libraries stay, as do those of scripts that a test runs in another process.
"""

import functools
import importlib
import inspect
import os
import pkgutil
import sys
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

import pymix_stan

ROOT = Path(__file__).parent
SHIFT = int(os.environ.get("PYMIX_STAN_TEST_SEED_SHIFT", "0"))
# Larger seeds were drawn or already shifted, and a fit's recorded seed must repeat that fit.
WRITTEN_SEEDS = 100_000


def shifted(seed):
    if isinstance(seed, list):
        return [shifted(part) for part in seed]
    if isinstance(seed, Integral) and 0 <= seed < WRITTEN_SEEDS:
        return int(seed) + SHIFT * WRITTEN_SEEDS
    return seed


def is_test_code(frame):
    file = Path(frame.f_code.co_filename)
    # Doctests and the code of pages are compiled under bare names.
    return not file.is_absolute() or not {ROOT / "tests", ROOT / "examples"}.isdisjoint(
        file.parents
    )


@functools.cache  # one wrapper for all of a function's names, or it could not be pickled
def with_shifted_seed(function):
    signature = inspect.signature(function)
    names = {"seed", "random_state"} & set(signature.parameters)
    if not names:
        return function

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if is_test_code(sys._getframe(1)):
            args = [
                shifted(value) if name in names else value
                for name, value in zip(signature.parameters, args, strict=False)
            ] + list(args[len(signature.parameters) :])
            kwargs |= {name: shifted(kwargs[name]) for name in names & set(kwargs)}
        return function(*args, **kwargs)

    return wrapper


def members(owner, kind):
    """The package's own functions or classes in a module or a class."""
    return {
        name: value
        for name, value in vars(owner).items()
        if kind(value) and str(value.__module__).startswith("pymix_stan")
    }


def pytest_configure():
    if not SHIFT:
        return
    found = pkgutil.walk_packages(pymix_stan.__path__, "pymix_stan.")
    modules = [pymix_stan, *(importlib.import_module(module.name) for module in found)]
    classes = {each for module in modules for each in members(module, inspect.isclass).values()}
    for owner in [*modules, *classes]:
        for name, function in members(owner, inspect.isfunction).items():
            setattr(owner, name, with_shifted_seed(function))
    np.random.default_rng = with_shifted_seed(np.random.default_rng)
    for table in (pd.DataFrame, pd.Series):
        table.sample = with_shifted_seed(table.sample)


def pytest_report_header():
    return f"seed shift: {SHIFT}"
