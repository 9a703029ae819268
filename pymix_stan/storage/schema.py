"""A fit as a record in public names, and back.

Only this module knows both the file's names and the package's private classes. When those classes
change it changes with them, and the names on the record's side stay as docs/saving.md has them.
Loading neither checks the data nor works out a default, as both may differ from when it was fitted.
"""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan import kernels
from pymix_stan.data.design import Design
from pymix_stan.data.draws import Draws
from pymix_stan.data.observations import Observations
from pymix_stan.data.rows import Rows
from pymix_stan.inference.diagnostics import Diagnostics
from pymix_stan.inference.settings import Sampling
from pymix_stan.models.mixture import Mixture
from pymix_stan.models.pk import PKFit, population
from pymix_stan.models.pk.study import Doses, Schedule, Study
from pymix_stan.posterior import report
from pymix_stan.posterior.problem import Posterior, Problem
from pymix_stan.results.described import Described
from pymix_stan.results.fit import Fit
from pymix_stan.storage import models
from pymix_stan.storage.netcdf import Variable

Record = dict[str, Any]

_ROWS = {
    "upper": "upper",
    "resolution": "resolution",
    "size": "size",
    "se": "se",
    "label": "label",
    "subject": "subject",
    "group": "group_number",
    "site": "site_number",
    "x": "x",
    "z": "z",
}
"""The file's name for each of the rows' extras."""
_CODINGS = {
    "columns": "columns",
    "levels": "levels",
    "groups": "groups",
    "sites": "sites",
    "coords": "coordinates",
    "x": "regression",
    "z": "weights",
}
"""The file's name for each of the codings."""
_DESIGNS = ("x", "z")
_REBUILT = ("draw", "sites")
"""Kept among the draws, though they are none."""


def record_of(fit: Fit) -> Record:
    problem = fit._described.problem
    components = problem.components
    record = {
        "model": models.described(fit.model),
        "data": _data(problem.observed),
        "draws": _draws(fit),
        "permutations": fit._described.permutations,
        "diagnostics": asdict(fit.diagnostics),
        "sampling": asdict(fit.sampling),
        "compression_bins": problem.bins,
    }
    if not isinstance(fit.model, Mixture):
        record["kernel"] = models.described(components.kernels[0])
    if isinstance(components, kernels.RegressionComponents):
        record["coef_prior"] = {"mean": components.coef_mean, "root": components.coef_root}
    if isinstance(fit, PKFit):
        record["study"] = _study(fit._study)
    else:
        record["rows"] = _rows(problem.observed.rows)
    return record


def fit_of(record: Record) -> Fit:
    model, observed = models.built(record["model"]), _observations(record)
    weights = model.all_weights if isinstance(model, Mixture) else model.priors()["weight"]
    problem = Problem(
        _components(record, model, observed), weights, observed, record["compression_bins"]
    )
    posterior = Posterior(problem, replace(_sampled(record, observed), weighting=weights))
    verdict, sampling = Diagnostics(**record["diagnostics"]), Sampling(**record["sampling"])
    described = Described(posterior, record["permutations"], sampling.sampler == "prior")
    if "study" not in record:
        return Fit(model, described, verdict, sampling)
    study = _study_of(record["study"], model.route, observed.index)
    described = replace(described, sampled=population.with_subjects(posterior, study))
    return PKFit(model, described, verdict, sampling, study)


def _components(record: Record, model: Any, observed: Observations) -> kernels.Components:
    if "study" in record:
        components = kernels.assemble((models.built(record["kernel"]),))
    else:
        components = model.components
    codings, rows = observed.codings, observed.rows
    names = tuple(map(str, codings.get("columns", ())))
    if isinstance(components, kernels.RegressionComponents):
        return replace(
            components,
            terms=tuple(codings["x"].terms),
            mean_row=np.average(rows.extras["x"], axis=0, weights=rows.count),
            coef_mean=record["coef_prior"]["mean"],
            coef_root=record["coef_prior"]["root"],
        )
    if isinstance(components, kernels.LatentClassComponents):
        return replace(components, items=dict(zip(names, codings["levels"], strict=True)))
    if isinstance(components, kernels.MultivariateComponents | kernels.BivariateBetaComponents):
        return replace(components, names=names)
    return components


# The data


def _observed(name: str, values: np.ndarray) -> Variable:
    dims = ["row", f"{name}_column"][: values.ndim]
    return Variable(f"observed_data/{name}", values, dict.fromkeys(dims))


def _rows(rows: Rows) -> Record:
    arrays = {"y": rows.y} | {_ROWS[name]: values for name, values in rows.extras.items()}
    if (rows.count != 1).any():
        arrays["count"] = rows.count
    return {name: _observed(name, values) for name, values in arrays.items()}


def _data(observed: Observations) -> Record:
    data = {
        "name": observed.name,
        "index": observed.index,
        "subjects": None if observed.rows.subject is None else observed.unit_index,
        "truncate": observed.truncate and list(observed.truncate),
        "named_columns": observed.named,
    }
    for name, coding in observed.codings.items():
        if name in _DESIGNS:
            coding = {
                "formula": str(coding.formula),
                "terms": coding.terms,
                "covariates": coding.training,
                "responses": coding.outcomes,
            }
        data[_CODINGS[name]] = coding
    return data


def _observations(record: Record) -> Observations:
    data, index = record["data"], record["data"]["index"]
    # A study's rows are its subjects, which `with_subjects` places from their draws.
    arrays = dict(record.get("rows") or {"y": np.zeros(len(index))})
    y, count = arrays.pop("y"), arrays.pop("count", None)
    own = {saved: name for name, saved in _ROWS.items()}
    rows = Rows.of(y, **{own[saved]: values for saved, values in arrays.items()})
    codings = {name: data[saved] for name, saved in _CODINGS.items() if saved in data}
    for name in codings.keys() & _DESIGNS:
        each = (codings[name][part] for part in ("formula", "covariates", "responses", "terms"))
        codings[name] = Design(*each, values=rows.extras[name])  # type: ignore[misc]
    return Observations(
        rows if count is None else rows.with_count(count),
        index,
        index if data["subjects"] is None else data["subjects"],
        data["name"],
        data["truncate"] and tuple(data["truncate"]),
        codings,
        data["named_columns"],
    )


def _study(study: Study) -> Record:
    schedule, doses = study.schedule, study.schedule.doses
    samples = {"subject": schedule.subject, "TIME": schedule.time, "DV": study.y}
    samples["censored"] = study.censored
    return {
        "samples": {name: _observed(name, values) for name, values in samples.items()},
        "index": study.rows,
        "doses": {
            "subject": doses.subject,
            "TIME": doses.time,
            "AMT": doses.amount,
            "duration": doses.duration,
        },
        "covariates": dict(zip(study.covariate_names, study.covariates.T, strict=True)),
        "notes": study.notes,
    }


def _study_of(saved: Record, route: str, subjects: pd.Index) -> Study:
    samples, covariates = saved["samples"], saved["covariates"]
    doses = Doses(*(saved["doses"][name] for name in ("subject", "TIME", "AMT", "duration")))
    return Study(
        subjects=subjects,
        schedule=Schedule(route, doses, samples["subject"], samples["TIME"]),
        y=samples["DV"],
        censored=samples["censored"],
        rows=saved["index"],
        covariates=np.column_stack([np.empty((len(subjects), 0)), *covariates.values()]),
        covariate_names=list(covariates),
        notes=saved["notes"],
    )


# The draws


def _draws(fit: Fit) -> Record:
    problem, draws = fit._posterior.problem, fit._posterior.draws
    reported = report.variables(problem, draws)
    first = {"chain": range(draws.chains), "draw": range(len(draws) // draws.chains)}
    by_component = first | {"component": range(draws.k)}

    def placed(group: str, arrays: dict[str, np.ndarray], leading: dict[str, Any]) -> Record:
        result = {}
        for name in (name for name in arrays if name not in _REBUILT):
            values = draws.by_chain(arrays[name])
            coords: dict[str, Any] = {
                f"{name}_dim_{j}": None for j in range(values.ndim - len(leading))
            }
            if name in reported and reported[name].values.shape == arrays[name].shape:
                coords = reported[name].coords
            result[name] = Variable(f"{group}/{name}", values, leading | coords)
        return result

    common = dict(draws.common)
    if isinstance(fit, PKFit):
        common["theta"] = fit._subject_draws[..., : len(fit._study.parameters)]
    # Most logs follow from the weights exactly, and the NaN left for them take next to no room.
    with np.errstate(divide="ignore"):
        logs = np.where(np.log(draws.weight) == draws.log_weight, np.nan, draws.log_weight)
    return {
        "by_component": placed(
            "posterior", {"weight": draws.weight} | draws.parameters, by_component
        ),
        "common": placed("posterior", common, first),
        "sample_stats": placed("sample_stats", draws.stats, first),
        "log_weight": Variable("pymix_stan/log_weight", draws.by_chain(logs), by_component, True),
    }


def _sampled(record: Record, observed: Observations) -> Draws:
    saved = record["draws"]
    parameters, common, stats = (
        {name: np.concatenate(values) for name, values in saved[group].items()}
        for group in ("by_component", "common", "sample_stats")
    )
    logs = np.concatenate(saved["log_weight"])
    with np.errstate(divide="ignore"):
        logs = np.where(np.isnan(logs), np.log(parameters.pop("weight")), logs)
    if (sites := observed.codings.get("sites")) is not None:
        common["sites"] = np.broadcast_to(sites, (len(logs), *sites.shape))
    draws = Draws(logs, parameters, common, stats, len(saved["log_weight"]))
    permutations = record["permutations"]
    return draws if permutations is None else draws.permuted(np.argsort(permutations, axis=1))
