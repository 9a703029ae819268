"""A fit as text and as a notebook table."""

import html as markup
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan.inference.diagnostics import Diagnostics
from pymix_stan.inference.settings import Sampling
from pymix_stan.priors import show
from pymix_stan.results.described import Described


@dataclass(frozen=True)
class Printed:
    model: Any
    described: Described
    diagnostics: Diagnostics
    sampling: Sampling

    def _heading(self) -> list[str]:
        problem, draws, record = self.described.problem, self.described.sampled.draws, self.sampling
        families = " + ".join(type(kernel).__name__ for kernel in problem.components.kernels)
        lines = [
            f"{type(self.model).__name__} of {families} for {problem.observed.name} "
            f"({problem.observed.n_units:,} {problem.observed.unit_noun})",
            f"{draws.chains} chains of {len(draws) // draws.chains:,} draws "
            f"({record.sampler}, seed {record.seed}); lower and upper bound 95%",
        ]
        if steps := [
            f"{name} {low:.3g}" + f" to {high:.3g}" * (high > low)
            for name, (low, high) in record.resolution.items()
        ]:
            lines.append(_wrapped(f"Resolution: {', '.join(steps)}"))
        if self.described.by_cluster:
            probability = self.described.n_clusters()
            low, high = probability.index[probability.cumsum().searchsorted([0.025, 0.975])]
            lines.append(
                f"The table has the {self.described.draws.k} clusters of partition(); "
                f"95% of the draws have {low} to {high} clusters."
            )
            lines.append("A cluster's parameters come from the draws in which it stands apart.")
        return lines

    def _table(self) -> pd.DataFrame:
        summary = self.described.summary()
        located = ["mean", "sd", "lower", *["median"] * self.described.by_cluster, "upper"]

        def digits(row: pd.Series) -> list[str]:
            # Three figures of the sd, and the others to the same place.
            place = 2 - int(np.floor(np.log10(row["sd"]))) if 0 < row["sd"] < np.inf else 3
            layout = f".{max(place, 0)}f" if -7 < place < 9 else ".6g"
            shown = [format(row[name], layout) for name in located]
            return [*shown, f"{row['ess_bulk']:.0f}", f"{row['r_hat']:.3f}"]

        columns = [*located, "ess_bulk", "r_hat"]
        table = pd.DataFrame([digits(row) for _, row in summary.iterrows()], summary.index, columns)
        if self.described.by_cluster:
            table.insert(0, "size", summary["size"].map("{:,.0f}".format, "ignore").fillna(""))
        return table

    def _footing(self) -> list[str]:
        priors = [
            _wrapped(f"  {name} {'=' if isinstance(value, float) else '~'} {show(value)}")
            for name, value in self.model.priors().items()
        ]
        if "precision_rate" in self.described.sampled.draws.common:
            priors.append(
                "  precision_rate is the learned rate of that prior on the components' spread."
            )
        return ["Priors:", *priors, "", *map(_wrapped, str(self.diagnostics).splitlines())]

    def text(self) -> str:
        return "\n".join([*self._heading(), "", self._table().to_string(), "", *self._footing()])

    def html(self) -> str:
        above, below = (
            markup.escape("\n".join(lines)) for lines in (self._heading(), self._footing())
        )
        return f"<pre>{above}</pre>{self._table().to_html(escape=True)}<pre>{below}</pre>"


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 100, subsequent_indent="    ")
