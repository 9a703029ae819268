"""A model as the calls of public constructors that make it."""

from dataclasses import fields
from typing import Any

import pymix_stan
from pymix_stan import priors
from pymix_stan.data import formulas

CONSTRUCTORS: dict[str, type] = {
    prefix + name: kind
    for prefix, module in (("", pymix_stan), ("priors.", priors))
    for name in module.__all__
    if isinstance(kind := getattr(module, name), type) and issubclass(kind, priors.Specification)
}
"""All that a file can name: the public models, kernels, weights and priors."""
_NAMES = {kind: name for name, kind in CONSTRUCTORS.items()}


def described(value: Any) -> Any:
    if isinstance(value, priors.Specification):
        if type(value) not in _NAMES:
            raise TypeError(
                f"{type(value).__name__} is not one of pymix_stan's own classes, so it cannot be "
                "saved. Pickle the fit instead."
            )
        arguments = {item.name: described(getattr(value, item.name)) for item in fields(value)}
        return {"constructor": _NAMES[type(value)], "arguments": arguments}
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [described(item) for item in value]
    return str(value) if isinstance(value, formulas.Saved) else value


def built(node: Any) -> Any:
    if isinstance(node, list):
        return tuple(map(built, node))
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("constructor"), str):
        return {name: built(item) for name, item in node.items()}
    arguments = built(node["arguments"])
    if "formula" in arguments:
        arguments["formula"] = formulas.Saved(arguments["formula"])
    return CONSTRUCTORS[node["constructor"]](**arguments)
