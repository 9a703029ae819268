"""Comparisons within Monte Carlo error, which is measured by batch means."""

import numpy as np

BATCHES = 40
ERRORS = 4.5  # a t with 39 degrees of freedom passes this once in 17,000 times


def mean_and_error(draws):
    """Chains lie one after another along the first axis."""
    batches = np.array([part.mean(axis=0) for part in np.split(np.asarray(draws), BATCHES)])
    return batches.mean(axis=0), batches.std(axis=0, ddof=1) / BATCHES**0.5


def assert_mean(draws, truth, *, resolves, slack=0.0, errors=ERRORS):
    """The draws' mean is `truth`, and they are enough to show a miss as large as `resolves`.

    `slack` is the error of `truth` itself.
    """
    mean, error = mean_and_error(draws)
    allowed = errors * np.hypot(error, slack)
    assert np.all(np.abs(mean - truth) <= allowed), f"{mean} is not {truth} within {allowed}"
    assert np.all(allowed < resolves), f"the draws resolve only {allowed}"


def assert_shares(events, truth, *, resolves, slack=0.0, errors=ERRORS):
    """The same for probabilities; a rare event may never be seen, and so show no error."""
    unseen = np.where(
        np.sum(events, axis=0) < 30, np.sqrt((truth + 1 / len(events)) / len(events)), 0
    )
    assert_mean(events, truth, resolves=resolves, slack=np.hypot(slack, unseen), errors=errors)


def assert_same_mean(first, second, *, resolves):
    mean, error = mean_and_error(second)
    assert_mean(first, mean, resolves=resolves, slack=error)


def flat(variable):
    """An xarray variable with its chains one after another."""
    return variable.to_numpy().reshape(-1, *variable.shape[2:])
