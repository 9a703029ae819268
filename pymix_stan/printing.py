"""A fit as text and as a notebook table."""

import html as markup
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymix_stan.priors import show

if TYPE_CHECKING:
    from pymix_stan.fit import Fit


def _heading(fit: "Fit") -> list[str]:
    problem, draws, record = fit._sampled.problem, fit._sampled.draws, fit.sampling
    families = " + ".join(type(kernel).__name__ for kernel in problem.components.kernels)
    units = "subjects" if {"subject", "number"} & problem.rows.extras.keys() else "rows"
    lines = [
        f"{type(fit.model).__name__} of {families} for {problem.observed.name} "
        f"({problem.observed.n_units:,} {units})",
        f"{draws.chains} chains of {len(draws) // draws.chains:,} draws "
        f"({record.sampler}, seed {record.seed})",
    ]
    if fit._by_cluster:
        probability = fit.n_clusters()
        low, high = probability.index[probability.cumsum().searchsorted([0.025, 0.975])]
        lines.append(
            f"The table has the {fit._described.k} clusters of partition(); "
            f"95% of the draws have {low} to {high} clusters."
        )
    return lines


def _table(fit: "Fit") -> pd.DataFrame:
    summary = fit.summary()

    def digits(row: pd.Series) -> list[str]:
        # Three figures of the sd, and the others to the same place.
        place = 2 - int(np.floor(np.log10(row["sd"]))) if 0 < row["sd"] < np.inf else 3
        layout = f".{max(place, 0)}f" if -7 < place < 9 else ".6g"
        shown = [format(row[name], layout) for name in ("mean", "sd", "lower", "upper")]
        return [*shown, f"{row['ess_bulk']:.0f}", f"{row['r_hat']:.3f}"]

    columns = ["mean", "sd", "2.5%", "97.5%", "ess_bulk", "r_hat"]
    return pd.DataFrame([digits(row) for _, row in summary.iterrows()], summary.index, columns)


def _footing(fit: "Fit") -> list[str]:
    priors = [
        f"  {name} {'=' if isinstance(value, float) else '~'} {show(value)}"
        for name, value in fit.model.priors().items()
    ]
    verdict = [
        textwrap.fill(line, 100, subsequent_indent="    ")
        for line in str(fit.diagnostics).splitlines()
    ]
    return ["Priors:", *priors, "", *verdict]


def text(fit: "Fit") -> str:
    return "\n".join([*_heading(fit), "", _table(fit).to_string(), "", *_footing(fit)])


def html(fit: "Fit") -> str:
    above, below = (markup.escape("\n".join(lines)) for lines in (_heading(fit), _footing(fit)))
    return f"<pre>{above}</pre>{_table(fit).to_html(escape=True)}<pre>{below}</pre>"
