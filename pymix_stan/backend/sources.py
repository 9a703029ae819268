"""Where the Stan programs are, and their text with includes resolved."""

import re
from pathlib import Path

Program = str | Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the programs inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "stan" if (_PACKAGE / "stan").is_dir() else _PACKAGE.parent / "stan"

# Comments and strings are matched too, so that a directive inside one is passed over.
_INCLUDE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|#include\s+(?:"([^"\n]+)"|<([^>\n]+)>|(\S+))', re.DOTALL
)


def stan_path(name: str | None = None) -> Path:
    """Locate the Stan programs.

    Parameters
    ----------
    name : str, optional
        A program, such as ``"finite_mixture"``.

    Returns
    -------
    Path
        That program's file or, with no name, the folder of programs, which is also their
        include path.

    Examples
    --------
    >>> stan_path().name
    'stan'
    """
    if name is None:
        return _FOLDER
    path = _FOLDER / f"{name.removesuffix('.stan')}.stan"
    if not path.is_file():
        known = ", ".join(program.stem for program in all_programs())
        raise ValueError(f"There is no Stan program called {name!r}. Choose one of: {known}.")
    return path


def all_programs() -> list[Path]:
    """List the programs that ship with the package."""
    return sorted(_FOLDER.glob("*.stan"))


def source_file(program: Program) -> Path:
    """Find the file of a program given by name or by path."""
    if isinstance(program, str):
        return stan_path(program)
    if not program.is_file():
        raise ValueError(f"There is no Stan program at {program}. Give the path of a .stan file.")
    return program.absolute()


def flatten(program: Program) -> str:
    """Give a program as one text, with each ``#include`` replaced and all comments kept."""
    return _expand(source_file(program), ())


def _expand(file: Path, parents: tuple[Path, ...]) -> str:
    if file in parents:
        raise ValueError(f"{file} includes itself. Remove the #include in {parents[-1]}.")

    def replace(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        name = match[match.lastindex]
        if not (_FOLDER / name).is_file():
            raise ValueError(f"{file} includes {name}, which is not in the include path {_FOLDER}.")
        return _expand(_FOLDER / name, (*parents, file)).rstrip("\n")

    text = file.read_text(encoding="utf-8")
    return _INCLUDE.sub(replace, text) if "#include" in text else text
