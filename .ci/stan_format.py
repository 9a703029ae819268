"""Check that the Stan programs and function files are as stanc formats them; --fix rewrites them.

The files in stan/declarations are pieces of blocks, which stanc cannot format on their own.
"""

import argparse
import difflib
import re
import sys
import tempfile
from pathlib import Path

from pymix_stan import backend

STAN = backend.stan_path()
PLAIN = Path(__file__).parents[1] / "examples" / "stan"
FLAGS = ("--auto-format", "--max-line-length=100")
INCLUDE = re.compile(r"^ *#include (\S+\.stanfunctions)\n", re.MULTILINE)


def companions(file: Path) -> list[str]:
    """The function files that some program includes along with this one."""
    name = file.relative_to(STAN).as_posix()
    for program in sorted(STAN.glob("*.stan")):
        included = INCLUDE.findall(program.read_text(encoding="utf-8"))
        if name in included:
            return [other for other in included if other != name]
    raise SystemExit(f"No program includes {name}. Include it or delete it.")


def formatted(file: Path) -> str:
    if file.suffix == ".stan":
        return backend.stanc(*FLAGS, file)
    # stanc checks types before it formats, so it must see the functions that this file calls.
    includes = "".join(f"#include {name}\n" for name in companions(file))
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / file.name
        whole.write_text(includes + file.read_text(encoding="utf-8"), encoding="utf-8")
        return INCLUDE.sub("", backend.stanc(*FLAGS, whole)).strip() + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="rewrite the files")
    parser.add_argument("files", nargs="*", type=Path, help="by default, all of them")
    arguments = parser.parse_args()
    everything = [*STAN.glob("*.stan"), *STAN.rglob("*.stanfunctions"), *PLAIN.glob("*.stan")]
    status = 0
    for file in sorted(map(Path.resolve, arguments.files or everything)):
        before, after = file.read_text(encoding="utf-8"), formatted(file)
        if before != after and arguments.fix:
            file.write_text(after, encoding="utf-8")
            print(f"Formatted {file.name}")
        elif before != after:
            lines = (text.splitlines(keepends=True) for text in (before, after))
            sys.stdout.writelines(difflib.unified_diff(*lines, file.name, "as formatted"))
            status = 1
    if status:
        print("Run `python .ci/stan_format.py --fix`.")
    return status


if __name__ == "__main__":
    sys.exit(main())
