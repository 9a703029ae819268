"""The prior distribution of the number of clusters among n rows, as P(1), P(2), ..."""

import math

import numpy as np
import scipy

_SPLINE_DEGREE = 7


def of_dirichlet(n: int, alpha: np.ndarray, sizes: dict[int, float]) -> np.ndarray:
    """Symmetric Dirichlet weights, a row for each alpha; `sizes` maps K to its probability."""
    most = min(n, max(sizes))
    log_stirling = _log_stirling(n, -alpha, most)
    probability = np.zeros((len(alpha), most))
    for size, share in sizes.items():
        empty = size - np.arange(min(size, most))
        log_opening = np.cumsum(np.log(np.outer(alpha, empty)), axis=1)
        log_probability = log_stirling[:, : len(empty)] + log_opening
        probability[:, : len(empty)] += share * scipy.special.softmax(log_probability, axis=1)
    return probability


def of_pitman_yor(n: int, discount: float, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """An untruncated Pitman-Yor process, averaged over alpha."""
    (log_stirling,) = _log_stirling(n, np.array([discount]), n)
    probability = np.zeros(n)
    for value, share in zip(alpha, mass, strict=True):
        log_opening = np.cumsum(np.log(value + discount * np.arange(1, n)))
        probability += share * scipy.special.softmax(log_stirling + np.append(0, log_opening))
    return probability


def _log_stirling(n: int, discount: np.ndarray, most: int) -> np.ndarray:
    """log S(n, c) - log S(n, 1) for c up to `most`, a row for each discount d.

    S(i + 1, c) = S(i, c - 1) + (i - c d) S(i, c), the generalised Stirling numbers. The recursion
    runs on ratios of neighbours, as the numbers themselves overflow.
    """
    offset = -np.outer(discount, np.arange(1, most + 1))
    ratio = np.zeros_like(offset)  # S(i, c - 1) / S(i, c)
    log_stirling = np.zeros_like(offset)
    for i in range(1, n):
        growth = ratio[:, :i] + offset[:, :i] + i  # S(i + 1, c) / S(i, c)
        log_stirling[:, :i] += np.log(growth / growth[:, :1])
        ratio[:, 1:i] *= growth[:, :-1] / growth[:, 1:]
        if i < most:
            ratio[:, i] = growth[:, -1]
            log_stirling[:, i] = log_stirling[:, i - 1] - np.log(ratio[:, i])
    return log_stirling


def dirichlet_process_moments(n: int, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the number of clusters under a Dirichlet process."""
    digamma, zeta = scipy.special.digamma, scipy.special.zeta
    opened = alpha * (digamma(alpha + n) - digamma(alpha + 1))
    variance = opened - alpha**2 * (zeta(2, alpha + 1) - zeta(2, alpha + n))
    # The differences above cancel once ties between rows are rare.
    ties = n * (n - 1) / (2 * alpha + 4 * n / 3)
    rare = alpha > 1e4 * n
    return np.where(rare, n - ties, 1 + opened), np.where(rare, ties, np.maximum(variance, 0))


def of_dirichlet_process(n: int, alpha: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """An untruncated Dirichlet process, averaged over alpha.

    The generating function of the number of clusters is a ratio of rising factorials. Inverting
    it by FFT, in a window about the mean, costs nothing like the n steps of a recursion.
    """
    probability = np.zeros(n)
    moments = dirichlet_process_moments(n, alpha)
    for value, share, mean, variance in zip(alpha, mass, *moments, strict=True):
        reach = int(8 * math.sqrt(variance)) + 15
        counts = np.arange(max(1, int(mean) - reach), min(n, int(mean) + reach) + 1)
        period = scipy.fft.next_fast_len(len(counts), real=True)
        angle = 2 * np.pi * np.arange(period // 2 + 1) / period
        angle = angle[variance * (1 - np.cos(angle)) < 40]  # the rest is below exp(-40)
        log_rising = _log_rising(value, np.exp(-1j * angle), n)
        wrapped = scipy.fft.irfft(np.exp(log_rising - log_rising[0]), period)
        probability[counts - 1] += share * wrapped[counts % period]
    return probability


def _log_rising(alpha: float, z: np.ndarray, n: int) -> np.ndarray:
    """log of x (x + 1) ... (x + n - 1) at x = alpha z, up to a term free of z."""
    x = alpha * z
    if alpha < max(1e4, 2 * n):
        return scipy.special.loggamma(x + n) - scipy.special.loggamma(x)
    # Stirling's series, arranged so that nothing of the size of alpha cancels.
    growth = scipy.special.log1p(n / x)
    return (x + n - 0.5) * growth + n * np.log(z) - n / (12 * x * (x + n))


def of_sticks(n: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Any Beta(a, b) sticks, a row for each row of `a` and `b`.

    Works back from the last component: of m rows that reach a stick, a beta-binomial number pass
    it. The answer varies smoothly with log m, so large m are held on a grid and interpolated.
    """
    grid, basis, coefficients = _row_grid(n, a.shape[1] + 1, even=bool(np.any(a > 1)))
    # Every pair of m on the grid and r < m rows that pass, laid out as a sparse matrix.
    starts = np.append(0, np.cumsum(grid))
    passing = np.concatenate([np.arange(m) for m in grid])
    reaching = np.repeat(grid, grid)
    stopping = reaching - passing
    count = np.arange(n)

    def log_rising_over_factorial(shape: float) -> np.ndarray:
        return np.append(0, np.cumsum(np.log((shape + count) / (1 + count))))

    def transition(a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
        stop, go, both = (log_rising_over_factorial(shape) for shape in (a, b, a + b))
        occupied = np.exp(stop[stopping] + go[passing] - both[reaching])
        matrix = scipy.sparse.csr_array((occupied, passing, starts), (len(grid), n + 1))
        return np.exp(go[grid] - both[grid])[:, None], (matrix @ basis).toarray() @ coefficients

    most = min(n, a.shape[1] + 1)
    probability = np.empty((len(a), most))
    for row in range(len(a)):
        clusters = np.zeros((len(grid), most + 1))  # P(c clusters from here on | m rows)
        clusters[0, 0] = clusters[1:, 1] = 1
        previous = None
        for held, shapes in enumerate(zip(a[row, ::-1], b[row, ::-1], strict=True), 2):
            if shapes != previous:
                empty, occupied = transition(*shapes)
                previous = shapes
            reached = clusters[:, : held + 1]
            opened = occupied @ reached[:, :-1]
            reached *= empty
            reached[:, 1:] += opened
            reached[np.abs(reached) < 1e-100] = 0  # subnormal numbers are slow
        probability[row] = clusters[-1, 1:]
    return probability


def _row_grid(
    n: int, size: int, even: bool
) -> tuple[np.ndarray, scipy.sparse.csr_array, np.ndarray]:
    """Row counts from 0 to n, and two matrices whose product interpolates from them to all."""
    # The answer changes over about 1 / sqrt(size) in log m: faster if the weights can be even,
    # and fastest while m is near size.
    every_to = min(max(128, 4 * size), 512)
    if n <= every_to:
        return np.arange(n + 1), scipy.sparse.eye_array(n + 1, format="csr"), np.eye(n + 1)
    steps = math.ceil(max(10, (4 if even else 2) * math.sqrt(size)) * math.log(n / every_to))
    grid = np.union1d(np.arange(every_to), np.geomspace(every_to, n, steps + 1).round().astype(int))
    spline = scipy.interpolate.make_interp_spline(np.log1p(grid), np.eye(len(grid)), _SPLINE_DEGREE)
    every = np.log1p(np.arange(n + 1))
    return grid, spline.design_matrix(every, spline.t, _SPLINE_DEGREE), spline.c
