"""Run pymix_stan and its peers side by side, and print a Markdown table.

    python benchmarks/compare.py --peer-python peers-venv/bin/python --json results.jsonl
    python benchmarks/compare.py --json results.jsonl --table-only

The measure is the smallest bulk ESS of the density at 20 points, over four chains, per CPU second
of starts, warm-up and sampling. Imports, compilation and the evaluation of the density are left
out for everyone. Runs go one at a time, each in its own process. The peers need R with bayesm, and
the packages in requirements.txt.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from peers.protocol import Job, Outcome
from workloads import WORKS, default_prior, density_points

Record = dict[str, Any]

PEERS = Path(__file__).parent / "peers"
RUNNERS = {"ours": "ours", "bayesm": "bayesm", "nutpie": "pymc_nutpie", "textbook": "textbook"}
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
MAX_R_HAT = 1.01
HEADER = (
    "Work",
    "Sampler",
    "Runs converged",
    "ESS / CPU s",
    "ESS / CPU s of `fit`",
    "R-hat",
    "Wall s",
    "Peak MB",
    "Ours / fastest peer",
)
LEGEND = f"""
ESS and wall time are medians over seeds; R-hat and memory (of the largest process) are maxima.
A run has converged when its R-hat is at most {MAX_R_HAT}, and ESS is the median of such runs only.
† No run converged, so the figure is from unconverged runs and does not count."""


def diagnose(density: np.ndarray) -> Record:
    """The smallest bulk ESS and the largest R-hat of density draws as (chain, draw, point)."""
    axes = {"chain_axis": 0, "draw_axis": 1}
    return {
        "ess": float(np.min(array_stats.ess(density, method="bulk", **axes))),
        "r_hat": float(np.max(array_stats.rhat(density, **axes))),
    }


def runner(sampler: str, options: argparse.Namespace) -> list[str]:
    python = options.peer_python if sampler == "nutpie" else sys.executable
    return [python, str(PEERS / f"{RUNNERS[sampler]}.py")]


def execute(command: list[str], limit: float | None) -> str:
    """Run a command to its end or to the limit, leaving none of its children behind."""
    with subprocess.Popen(
        command,
        env=os.environ | ONE_THREAD,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            _, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return "did not finish"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(errors, file=sys.stderr)
        return "failed"
    return "finished"


def measure(name: str, sampler: str, seed: int, options: argparse.Namespace) -> Record:
    work = WORKS[name]
    y = work.data(np.random.default_rng(seed))
    job = Job(
        y,
        density_points(y),
        work.k,
        seed,
        default_prior(y),
        work.peers.get(sampler, {}),
        work.kernel,
    )
    limit = None if sampler == "ours" else options.limit
    with tempfile.TemporaryDirectory() as folder:
        job.write(Path(folder))
        status = execute([*runner(sampler, options), folder], limit)
        record = {"work": name, "sampler": sampler, "seed": seed, "status": status, "limit": limit}
        if status != "finished":
            return record
        outcome = Outcome.read(Path(folder))
    return record | outcome.figures | diagnose(outcome.density)


def converged(runs: list[Record]) -> list[Record]:
    return [run for run in runs if run["r_hat"] <= MAX_R_HAT]


def speed(runs: list[Record], seconds: str = "cpu_seconds") -> float:
    return median(run["ess"] / run[seconds] for run in converged(runs) or runs)


def figure(value: float, counts: bool = True) -> str:
    return f"{float(f'{value:.3g}'):,.10g}" + ("" if counts else " †")


def ratio(finished: dict[str, list[Record]]) -> str:
    """Our speed over that of the fastest converged peer, or failing that the fastest peer."""
    peers = {sampler: runs for sampler, runs in finished.items() if runs and sampler != "ours"}
    if not peers:
        return ""
    best = max(peers, key=lambda peer: (bool(converged(peers[peer])), speed(peers[peer])))
    counts = bool(converged(peers[best]) and converged(finished["ours"]))
    return f"{figure(speed(finished['ours']) / speed(peers[best]), counts)} ({best})"


def cells(sampler: str, runs: list[Record], finished: dict[str, list[Record]]) -> list[str]:
    """A row of the table, from its second column."""
    done = finished[sampler]
    stopped = sorted(
        {
            "failed" if run["status"] == "failed" else f"did not finish in {run['limit']:g} s"
            for run in runs
            if run["status"] != "finished"
        }
    )
    tally = "; ".join([f"{len(converged(done))} of {len(runs)}", *stopped])
    if not done:
        return [sampler, tally] + [""] * (len(HEADER) - 3)
    counts, ours = bool(converged(done)), sampler == "ours"
    return [
        f"ours ({', '.join(sorted({run['method'] for run in done}))})" if ours else sampler,
        tally,
        figure(speed(done), counts),
        figure(speed(done, "fit_cpu_seconds"), counts) if ours else "",
        f"{np.max([run['r_hat'] for run in done]):.3f}",
        figure(median(run["wall_seconds"] for run in done)),
        figure(max(run["peak_mb"] for run in done)),
        ratio(finished) if ours else "",
    ]


def table(records: list[Record]) -> str:
    """A row for each work and sampler. A repeated run replaces the earlier one."""
    latest = {(run["work"], run["sampler"], run["seed"]): run for run in records}.values()
    rows = [list(HEADER), ["---"] * 3 + ["---:"] * (len(HEADER) - 3)]
    for work in WORKS:
        runs = {
            sampler: [run for run in latest if (run["work"], run["sampler"]) == (work, sampler)]
            for sampler in RUNNERS
        }
        finished = {
            sampler: [run for run in runs[sampler] if run["status"] == "finished"]
            for sampler in RUNNERS
        }
        rows += [[work, *cells(name, runs[name], finished)] for name in RUNNERS if runs[name]]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + LEGEND


def run_seeds(work: str, sampler: str, options: argparse.Namespace) -> list[Record]:
    records = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        records.append(measure(work, sampler, seed, options))
        line = json.dumps(records[-1])
        print(line, file=sys.stderr)
        if options.json:
            with options.json.open("a") as file:
                print(line, file=file)
        if records[-1]["status"] == "did not finish":
            break
    return records


def run_all(options: argparse.Namespace) -> list[Record]:
    pairs = [
        (work, sampler)
        for work in options.work
        for sampler in options.sampler
        if sampler == "ours" or sampler in WORKS[work].peers
    ]
    for sampler in dict.fromkeys(sampler for _, sampler in pairs):
        print(f"Preparing {sampler}", file=sys.stderr)
        if execute([*runner(sampler, options), "--prepare"], None) != "finished":
            sys.exit(
                f"{sampler} cannot run. Install it (see --help), or leave it out of --sampler."
            )
    return [record for pair in pairs for record in run_seeds(*pair, options)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--work", nargs="+", choices=WORKS, default=WORKS, metavar="WORK", help="of %(choices)s")
    add("--sampler", nargs="+", choices=RUNNERS, default=RUNNERS)
    add("--seeds", type=int, default=3, help="how many seeds (default: %(default)s)")
    add("--first-seed", type=int, default=1)
    add("--limit", type=float, default=75, help="wall seconds for a peer (default: %(default)s)")
    add("--peer-python", default=sys.executable, help="an interpreter with PyMC and nutpie")
    add("--json", type=Path, help="append results to this JSON-lines file, and tabulate all of it")
    add("--table-only", action="store_true", help="run nothing: only tabulate the --json file")
    options = parser.parse_args()
    if options.table_only and not (options.json and options.json.exists()):
        parser.error("--table-only needs --json with a file of earlier results")
    return options


def main() -> None:
    options = parse_options()
    records = []
    if options.json and options.json.exists():
        records = [json.loads(line) for line in options.json.read_text().splitlines()]
    if not options.table_only:
        records += run_all(options)
    print(table(records))


if __name__ == "__main__":
    main()
