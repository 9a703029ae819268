"""The mixture likelihood written with SciPy alone, and Stan's to compare with it."""

import numpy as np
from scipy import special, stats

from pymix_stan import backend
from pymix_stan.data.stan_data import Option
from pymix_stan.inference import export, starting
from pymix_stan.inference.programs import program_for
from pymix_stan.inference.samplers import by_chain

LAWS = {
    "normal": lambda mu, sigma, se=0, **_: stats.norm(mu, np.hypot(sigma, se)),
    "student_t": lambda mu, sigma, nu, **_: stats.t(nu, mu, sigma),
    "log_normal": lambda mu, sigma, **_: stats.lognorm(sigma, scale=np.exp(mu)),
    "gamma": lambda shape, rate, **_: stats.gamma(shape, scale=1 / rate),
    "weibull": lambda shape, scale, **_: stats.weibull_min(shape, scale=scale),
    "exponential": lambda rate, **_: stats.expon(scale=1 / rate),
    "beta": lambda a, b, **_: stats.beta(a, b),
    "poisson": lambda rate, exposure=1, **_: stats.poisson(rate * exposure),
    "negative_binomial": lambda mu, phi, **_: stats.nbinom(phi, phi / (phi + mu)),
    "binomial": lambda p, trials, **_: stats.binom(trials, p),
    "point_mass": lambda value, **_: stats.randint(0, 1, loc=value),
    "uniform": lambda low, high, **_: stats.uniform(low, high - low),
}


def is_discrete(law):
    return isinstance(law.dist, stats.rv_discrete)


def log_point(law, y):
    return law.logpmf(y) if is_discrete(law) else law.logpdf(y)


def log_between(law, lower, upper):
    above = np.ceil(lower) - 1 if is_discrete(law) else lower
    from_left, from_right = law.cdf(upper) - law.cdf(above), law.sf(above) - law.sf(upper)
    return np.log(np.where(law.cdf(above) < 0.5, from_left, from_right))


def scalar_laws(families, parameters, given):
    """A frozen distribution for each component, with parameters shaped (draw, 1)."""
    k = next(iter(parameters.values())).shape[1]
    return [
        LAWS[family](**{name: x[:, [j]] for name, x in parameters.items()}, **given)
        for j, family in enumerate((*families, *families[-1:] * k)[:k])
    ]


@np.errstate(all="ignore")
def likelihood(laws, weight, data, truncate=None, **given):
    """Log terms (draw, component, unit), and the total log-likelihood of each draw."""
    lower, upper = (np.asarray(getattr(data, end, data), float) for end in ("lower", "upper"))
    exact = lower == upper
    rows = np.stack([log_point(law, lower) for law in laws], axis=1)
    atoms = [j for j, law in enumerate(laws) if law.dist.name == "randint"]
    for j, law in enumerate(laws):
        if not is_discrete(law):
            rows[:, j][(rows[:, atoms] == 0).any(axis=1)] = -np.inf
        if not exact.all():
            rows[:, j] = np.where(exact, rows[:, j], log_between(law, lower, upper))
    if truncate is not None:
        ends = [np.full(len(lower), end, float) for end in truncate]
        given["seen"] = np.stack([log_between(law, *ends) for law in laws], axis=1)
    return mixed(rows, weight, **given)


@np.errstate(all="ignore")
def mixed(rows, weight, counts=1, labels=None, subject=None, seen=None, **_):
    """The same from each row's log density, and its log probability of being `seen`.

    Those are shaped (draw, component, row), and `weight` likewise or (draw, component).
    """
    units = np.arange(rows.shape[2]) if subject is None else np.asarray(subject)
    within, between = (1, counts) if subject is None else (counts, 1)
    names, firsts = np.unique(units, return_index=True)
    log_weight = np.log(weight[..., firsts] if weight.ndim == 3 else weight[..., None])

    def by_unit(values):
        sums = [(values * within)[..., units == u].sum(axis=-1) for u in names]
        return np.stack(sums, axis=-1) + log_weight

    terms = by_unit(rows)
    for unit, label in zip(units, labels or [], strict=labels is not None):
        if label is not None:
            terms[:, np.arange(rows.shape[1]) != label, unit] = -np.inf
    log_lik = special.logsumexp(terms, axis=1)
    if seen is not None:
        log_lik -= special.logsumexp(by_unit(seen), axis=1)
    return terms, np.sum(log_lik * between, axis=1)


def program_of(model, data, given):
    """The Stan program on the rows as given."""
    problem = model._problem(data, given, None)
    return program_for(problem.components)(problem, export.rows_of(problem), model.weights.size)


def prior_draws(program, n, seed=1):
    return starting.prior_draws(program.problem, program.k, n, np.random.default_rng(seed))


def stan_pointwise(program, states):
    """The NUTS program's output at each state, with the option POINTWISE."""
    data = program.nuts_data(program.k)
    data |= {"options": [*data["options"], Option.POINTWISE], "n_options": data["n_options"] + 1}
    inits = by_chain(program.nuts_start(states, program.k))
    values = backend.generate(program.nuts_name, data, inits, seed=1, digits=17).values
    return {name: each[:, 0] for name, each in values.items()}


def assert_same_likelihood(output, terms, total):
    n_units = terms.shape[2]  # truncation adds units of its own after these
    log_lik = special.logsumexp(terms, axis=1)
    np.testing.assert_allclose(output["log_lik"][:, :n_units], log_lik, rtol=1e-8, atol=1e-9)
    membership = special.softmax(terms, axis=1).transpose(0, 2, 1)
    np.testing.assert_allclose(output["membership"][:, :n_units], membership, atol=1e-8)
    np.testing.assert_allclose(output["total_log_lik"], total, rtol=1e-8)


def assert_right_gradient(program, states, centred=0, rtol=1e-4):
    """The gradient is finite, and matches a central difference along a random direction."""
    data, point = program.nuts_data(centred), by_chain(program.nuts_start(states, centred))[0]
    rng = np.random.default_rng(0)
    step = {name: 1e-6 * rng.normal(size=x.shape) for name, x in point.items()}
    (below, _), (_, gradient), (above, _) = (
        backend.log_density(program.nuts_name, data, {n: point[n] + t * step[n] for n in point})
        for t in (-1, 0, 1)
    )
    assert np.isfinite(gradient).all()
    changes = 2 * gradient * np.concatenate([x.ravel() for x in step.values()])
    assert abs(above - below - changes.sum()) < rtol * np.abs(changes).sum()
