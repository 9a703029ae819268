"""Saving and loading. docs/saving.md describes the file.

A fit becomes a *record*, a dictionary in public names (`schema`), which is written as JSON and
arrays (`values`) in one netCDF file (`netcdf`). An older format is migrated to today's record.
"""

from pathlib import Path

from pymix_stan.results.fit import Fit
from pymix_stan.storage import format_1, netcdf, schema

FORMAT = 2


def save(fit: Fit, path: Path) -> None:
    netcdf.write(schema.record_of(fit), FORMAT, path)


def load(path: Path) -> Fit:
    with netcdf.opened(path) as file:
        version = int(file.attrs[netcdf.VERSION])
        if version <= FORMAT:
            contents = format_1.contents(file) if version == 1 else netcdf.contents(file)
    if version > FORMAT:
        raise ValueError(
            f"{path} has format version {version}, from a newer pymix_stan; this one reads up to "
            f"{FORMAT}. Upgrade pymix_stan."
        )
    try:
        return schema.fit_of(
            format_1.migrated(*contents) if version == 1 else netcdf.decoded(*contents)
        )
    except (LookupError, ValueError, TypeError) as error:
        raise ValueError(
            f"{path} is intact, but holds something that this version of pymix_stan cannot read "
            f"({type(error).__name__}: {error}). Upgrade pymix_stan, or use the one that saved it."
        ) from error
