"""Format 1, an outline of the first release's private classes, migrated to a format 2 record.

The names here are those in such files. None of the classes is needed, and none need still exist.
"""

import datetime
import json
from dataclasses import fields
from typing import Any

import numpy as np

from pymix_stan import priors
from pymix_stan.storage import netcdf, values

Record = dict[str, Any]


def contents(file: Any) -> tuple[Any, ...]:
    """The outline, its arrays, and the terms of the weights, which only ArviZ's group has."""
    group = file[netcdf.GROUP]
    text = group["outline"][...].tobytes()
    arrays = [group[f"array_{i}"][...] for i in range(len(group.variables) - 1)]
    netcdf.verify(file, text, arrays)
    terms = file["posterior"].variables.get("weight_term")
    return json.loads(text), arrays, None if terms is None else [x.decode() for x in terms[...]]


def migrated(outline: Any, arrays: list[np.ndarray], weight_terms: list[str] | None) -> Record:
    fit = _plain(outline, arrays)
    problem = fit["sampled"]["problem"]
    components, observed = problem["components"], problem["observed"]
    rows, extras = observed["rows"], observed["rows"]["extras"]
    record = {
        "model": _model(fit["model"]),
        "data": _data(observed, components, weight_terms),
        "draws": _draws(fit["sampled"]["draws"], fit["permutations"]),
        "permutations": fit["permutations"],
        "diagnostics": _fields(fit["diagnostics"]),
        "sampling": _fields(fit["sampling"]),
        "compression_bins": problem["bins"],
    }
    if fit["model"]["class"] != "Mixture":
        record["kernel"] = _model(components["kernels"][0])
    if "coef_mean" in components:
        record["coef_prior"] = {"mean": components["coef_mean"], "root": components["coef_root"]}
    if "study" not in fit:
        renamed = {"group": "group_number", "site": "site_number"}
        extras = {renamed.get(name, name): column for name, column in extras.items()}
        return record | {"rows": {"y": rows["y"], "count": rows["count"], **extras}}
    points, study = components["points"], fit["study"]
    theta = points[..., : points.shape[-1] - len(study["covariate_names"])]
    chains = fit["sampled"]["draws"]["chains"]
    record["draws"]["common"]["theta"] = np.stack(np.split(theta, chains))
    return record | {"study": _study(study)}


def _plain(node: Any, arrays: list[np.ndarray]) -> Any:
    """The outline's values, with each object as a dictionary of its fields and its "class"."""
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]].view(node["dtype"])
    if "date" in node:
        return datetime.date.fromisoformat(node["date"])
    if "index" in node:
        return values.index(_plain(node["index"], arrays))
    if "class" in node:
        return {"class": node["class"], **_plain(node["fields"], arrays)}
    if "dict" in node:
        return {name: _plain(item, arrays) for name, item in node["dict"].items()}
    kind = tuple if "tuple" in node else list
    return kind(_plain(item, arrays) for item in node[kind.__name__])


def _fields(node: Record) -> Record:
    return {name: item for name, item in node.items() if name != "class"}


def _model(node: Any) -> Any:
    if isinstance(node, tuple | list):
        return [_model(item) for item in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("class"), str):
        return {name: _model(item) for name, item in node.items()}
    arguments = _model(_fields(node))
    if "steps" not in (item.name for item in fields(priors.HierarchicalWishart)):
        arguments.pop("steps", None)
    return {"constructor": node["class"].removeprefix("kernels."), "arguments": arguments}


def _data(observed: Record, components: Record, weight_terms: list[str] | None) -> Record:
    extras = observed["rows"]["extras"]
    data = {
        "name": observed["name"],
        "index": observed["index"],
        "subjects": observed["unit_index"] if "subject" in extras else None,
        "truncate": observed["truncate"],
        "named_columns": {},
    }
    for name, coding in observed["codings"].items():
        if name in ("x", "z"):
            terms = components["terms"] if name == "x" else weight_terms
            coding = {
                "formula": coding["formula"],
                # ProbitSticks' terms were not named, and no result shows them.
                "terms": list(terms or map(str, range(extras[name].shape[1]))),
                "covariates": coding["training"],
                "responses": {} if coding["has_response"] else None,
            }
        data[{"x": "regression", "z": "weights", "coords": "coordinates"}.get(name, name)] = coding
    return data


def _draws(draws: Record, permutations: np.ndarray | None) -> Record:
    def by_chain(arrays: Record) -> Record:
        kept = (name for name in arrays if name not in ("draw", "sites"))
        return {name: np.stack(np.split(arrays[name], draws["chains"])) for name in kept}

    own = {"log_weight": draws["log_weight"], **draws["parameters"]}
    if permutations is not None:
        own = {name: x[np.arange(len(x))[:, None], permutations] for name, x in own.items()}
    own = by_chain(own)
    logs = own.pop("log_weight")
    return {
        "by_component": {"weight": np.exp(logs), **own},
        "common": by_chain(draws["common"]),
        "sample_stats": by_chain(draws["stats"]),
        "log_weight": logs,
    }


def _study(study: Record) -> Record:
    schedule, doses = study["schedule"], study["schedule"]["doses"]
    return {
        "samples": {
            "subject": schedule["subject"],
            "TIME": schedule["time"],
            "DV": study["y"],
            "censored": study["censored"],
        },
        "index": study["rows"],
        "doses": {
            "subject": doses["subject"],
            "TIME": doses["time"],
            "AMT": doses["amount"],
            "duration": doses["duration"],
        },
        "covariates": dict(zip(study["covariate_names"], study["covariates"].T, strict=True)),
        "notes": study["notes"],
    }
