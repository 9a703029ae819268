"""EM's M step for regression kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pymix_stan.kernels.base import Parameters
from pymix_stan.kernels.scalar.kernel import inside
from pymix_stan.rows import Rows

if TYPE_CHECKING:
    from pymix_stan.kernels.regression import RegressionComponents


def estimate(
    components: RegressionComponents, rows: Rows, taken: np.ndarray, last: Parameters | None
) -> Parameters:
    """One round of reweighted least squares, then the family's other parameters."""
    scalar, x, y = components.line.scalar, rows.extras["x"], rows.y
    size = rows.extras.get("size", np.ones(len(y)))
    white = x @ components.coef_root
    base = x @ components.coef_mean
    taken = taken * components.scalars.possible(scalar, rows) + 1e-200
    sizes = taken.sum(axis=-1)
    parameters = components.scalars.blank(taken.shape[:2])
    if scalar.discrete:
        eta = (
            last["coef"] @ x.T
            if last
            else components.link((y + 0.5) / (size + (scalar.takes == "trials")))
        )
        mean = components.linked(np.clip(eta, -25, 25))
        slope = size * mean * (1 - mean if scalar.takes == "trials" else 1) + 1e-12
        working = eta + np.clip((y - size * mean) / slope, -3, 3)
        damping = (
            1 / (1 + mean / np.nan_to_num(last["phi"], nan=1)[..., None])
            if last and "phi" in last
            else 1
        )
        weight = taken * slope * damping
    else:
        working, weight = y, taken
        sigma = np.nan_to_num(last["sigma"], nan=1)[..., None] if last else y.std() / 2
        if last and "nu" in last:
            weight = taken * 5 / (4 + ((y - last["coef"] @ x.T) / sigma) ** 2)
        weight = weight / sigma**2
    gram = (white.T * weight[:, :, None]) @ white
    gram += np.eye(white.shape[1]) * (
        1 + 1e-12 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None]
    )
    solved = np.linalg.solve(gram, ((weight * (working - base)) @ white)[..., None])[..., 0]
    is_line = components.is_line(taken.shape[1])
    coef = components.coef_mean + (solved * is_line[:, None]) @ components.coef_root.T
    estimates = {"nu": np.full(sizes.shape, 4.0)}
    if "sigma" in scalar.learned:
        squares = np.sum(weight * sigma**2 * (y - coef @ x.T) ** 2, axis=-1)
        usual = (squares @ is_line / (sizes @ is_line))[:, None] + (1e-9 * y.std()) ** 2
        # A line through a few rows fits them exactly, so it borrows the usual variance.
        borrowed = np.maximum(2 * x.shape[1] + 3 - sizes, 1e-9)
        own = (squares + borrowed * usual) / (sizes + borrowed)
        estimates["sigma"] = np.sqrt(usual + 0 * own if "sigma" in scalar.shared else own)
    if "phi" in scalar.learned:
        mean = components.linked(np.clip(coef @ x.T, -25, 25))
        excess = np.sum(taken * ((y - mean) ** 2 - mean) / (1 + mean) ** 2, axis=-1)
        scale = np.sum(taken * (mean / (1 + mean)) ** 2, axis=-1)
        if "phi" in scalar.shared:
            excess, scale = (0 * a + (a @ is_line)[:, None] for a in (excess, scale))
        estimates["phi"] = np.clip(scale / np.maximum(excess, scale / 50 + 1e-300), 0.05, 50)
    for name, prior in scalar.learned.items():
        parameters[name][:, is_line] = inside(estimates[name][:, is_line], prior)
    return {"coef": coef, **parameters}
