"""CPU time of one gradient at N = 10,000 and K = 4, against the textbook loop, for each family.

No rows are merged or compressed. The loop is built twice: as CmdStan builds it by default, and with
our flags. Each time is the difference between a long and a short run of leapfrog steps, which
cancels the start-up.

    python benchmarks/gradient.py [family ...]
"""

import argparse
import resource
from pathlib import Path
from unittest.mock import patch

import numpy as np

from pymix_stan import backend, kernels
from pymix_stan.backend import build
from pymix_stan.data.stan_data import Kind, with_options
from pymix_stan.inference.programs.scalar import family_code

N, K, TRIALS = 10_000, 4, 40
WEIGHT = np.array([0.25, 0.3, 0.25, 0.2])
TEXTBOOK = Path(__file__).with_suffix(".stan")
DEFAULT_BUILD = {
    "_MAKE_FLAGS": ("PRECOMPILED_HEADERS=false",),
    "_stanc_flags": lambda _: (),
    "_program_flags": lambda _: (),
}
THETA = {
    "normal": [[-3, -0.5, 1, 4], [1, 0.5, 0.7, 1.2]],
    "student_t": [[-3, -0.5, 1, 4], [1, 0.5, 0.7, 1.2], [3, 5, 8, 12]],
    "log_normal": [[-3, -0.5, 1, 4], [1, 0.5, 0.7, 1.2]],
    "gamma": [[2, 8, 20, 40], [4, 3, 2.5, 2]],
    "weibull": [[1.5, 3, 4, 5], [1, 3, 6, 10]],
    "exponential": [[0.1, 0.5, 2, 10]],
    "beta": [[2, 8, 15, 20], [20, 14, 9, 2]],
    "poisson": [[1, 5, 12, 30]],
    "negative_binomial": [[1, 5, 12, 30], [2, 5, 8, 12]],
    "binomial": [[0.1, 0.3, 0.6, 0.85]],
}


def run(program: str | Path, data: dict, init: dict, depth: int) -> np.ndarray:
    """CPU seconds and gradients of one draw, with steps so short that the tree never turns."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    values = backend.nuts(
        program, data, [init], seed=1, warmup=0, draws=1, step_size=[1e-9], max_treedepth=depth
    ).values
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return np.array([seconds, values["n_leapfrog__"].sum()])


def microseconds(program: str | Path, data: dict, init: dict, depth: int, repeats: int) -> float:
    backend.executable(program)
    short, long = (
        np.min([run(program, data, init, each) for _ in range(repeats)], axis=0)
        for each in (2, depth)
    )
    seconds, gradients = long - short
    return 1e6 * seconds / gradients


def compare(name: str, repeats: int) -> tuple[float, float, float]:
    """The loop's time by default and with our flags, and our time."""
    kernel, theta = kernels.REGISTRY[name](), np.array(THETA[name], float)
    rng = np.random.default_rng(1)
    sizes = {"size": np.full(N, TRIALS)} if name == "binomial" else {}
    y = kernel.simulate(rng, sizes, *theta[:, rng.choice(K, N, p=WEIGHT)])
    data = {"N": N, "K": K, "y": y, "family": int(family_code(kernel))}
    init = {"weight": WEIGHT, "theta": theta.T}
    loop = (TEXTBOOK, data | {"trials": TRIALS}, init, 6, repeats)
    tuned = microseconds(*loop)
    with patch.multiple(build, **DEFAULT_BUILD):
        plain = microseconds(*loop)

    # With standard normal priors, `raw` is a location itself, and the log or logit of the rest.
    raw = [
        column if low < 0 else np.log(column / (1 - column / high))
        for column, (low, high) in zip(theta, kernel.domains.values(), strict=True)
    ]
    later = WEIGHT[::-1].cumsum()[::-1][1:]
    data |= {
        "family": [data["family"]],
        "prior": [[[int(Kind.NORMAL_PRIOR), 0, 1]] * len(theta)],
        "dirichlet_shape": np.ones(K),
    }
    if sizes:
        data["row_size"] = sizes["size"]
    init = {"raw": np.ravel(raw), "raw_stick": np.log(WEIGHT[:-1] / later)}
    return plain, tuned, microseconds("finite_mixture", with_options(data), init, 9, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(THETA), help=", ".join(THETA))
    parser.add_argument("--repeats", type=int, default=5, help="the quickest run counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(THETA):
        parser.error(f"there is no family {unknown.pop()!r}; choose from {', '.join(THETA)}")
    print("| Family | Loop, µs | With our flags, µs | Ours, µs | Ratios |\n|---|--:|--:|--:|--:|")
    for name in arguments.families:
        plain, tuned, ours = compare(name, arguments.repeats)
        ratios = f"{plain / ours:.1f}, {tuned / ours:.1f}"
        print(f"| {name} | {plain:.0f} | {tuned:.0f} | {ours:.0f} | {ratios} |")


if __name__ == "__main__":
    main()
