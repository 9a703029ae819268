"""One model fitted to many data sets, on several processes or machines."""

import hashlib
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import pandas as pd

from pymix_stan import backend
from pymix_stan.inference.diagnostics import ConvergenceWarning
from pymix_stan.inference.settings import checked_seed
from pymix_stan.models.mixture import SILENT
from pymix_stan.results.fit import Fit

_NAMES_SHOWN = 5
_BYTES_PER_WORKER = 500_000_000
"""Python and one chain."""
_STOPPED = threading.Event()
"""Set only within a local worker."""


@dataclass(frozen=True)
class FitFailure:
    """Stands in `fit_many`'s result for a data set that could not be fitted. It is falsy."""

    error: BaseException

    def __bool__(self) -> bool:
        return False


Tasks = dict[Hashable, tuple[Any, ...]]
Results = Generator[tuple[Hashable, Fit | FitFailure]]


def fit_many(
    model: Any,
    datasets: Mapping[Hashable, Any] | pd.DataFrame | Iterable[Any],
    executor: Executor | None = None,
    *,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Fit one model to each of many data sets.

    Parameters
    ----------
    model : Mixture, BattingMixture or PopulationPK
    datasets : dict, list, DataFrame or groupby
        A DataFrame gives a data set for each column.
    executor : concurrent.futures.Executor, optional
        Such as a Dask client's ``get_executor()``. By default there is a local process for each
        core, as memory allows. Each fit runs its chains one after another, so it keeps one core
        busy. Ctrl-C stops the default's fits and a thread pool's; other executors finish those
        that they have begun.
    seed : int, optional
        Each fit's seed follows from this and its data set's key or position, and so does not
        depend on scheduling or on the other data sets.
    progress : bool
    **options
        Passed to every ``model.fit``.

    Returns
    -------
    dict or list
        A `Fit` for each data set, under its key or in its place. Where one failed there is a
        `FitFailure`, and a warning names it.

    Examples
    --------
    >>> import pymix_stan as mx
    >>> fits = mx.fit_many(mx.Mixture("normal", 2), mx.datasets.faithful(), progress=False)
    >>> [name for name, fit in fits.items() if fit.diagnostics.ok]
    ['eruptions', 'waiting']
    """
    from tqdm.auto import tqdm

    is_grouped = isinstance(datasets, pd.api.typing.SeriesGroupBy | pd.api.typing.DataFrameGroupBy)
    is_keyed = is_grouped or isinstance(datasets, Mapping | pd.DataFrame)
    source: Any = datasets
    pairs = list(source if is_grouped else source.items() if is_keyed else enumerate(source))
    results: dict[Hashable, Fit | FitFailure | None] = dict.fromkeys(key for key, _ in pairs)
    if len(results) < len(pairs):
        raise ValueError("datasets has more than one data set of one name. Rename them.")
    seed = checked_seed(seed)
    tasks = {key: (model, data, _seed_for(seed, key), options) for key, data in pairs}
    arriving = _on_local_processes(tasks) if executor is None else _on_given(executor, tasks)
    with tqdm(desc="Fitting", total=len(tasks), disable=not progress) as bar, closing(arriving):
        for key, result in arriving:
            results[key] = result
            bar.update()
    _warn(results)
    return results if is_keyed else list(results.values())


def _on(executor: Executor, fit: Callable[..., Fit], tasks: Tasks) -> Results:
    # An interrupt inside submit() or as_completed() can lose a worker or leave a lock held.
    keys = {}
    finished: SimpleQueue[Future[Fit]] = SimpleQueue()
    try:
        for key, task in tasks.items():
            with backend.interrupt_held():
                future = executor.submit(fit, *task)
                keys[future] = key
                future.add_done_callback(finished.put)
        for _ in tasks:
            future = _next(finished)
            error = future.exception()
            yield keys[future], FitFailure(error) if error else future.result()
    finally:
        # After an interrupt, what has not begun is dropped and not waited for.
        for future in keys:
            if not future.done():
                future.cancel()


def _next(finished: SimpleQueue[Future[Fit]]) -> Future[Fit]:
    # A signal that lands on another thread is handled only when this one wakes.
    while True:
        with suppress(Empty):
            return finished.get(timeout=1)


def _on_given(executor: Executor, tasks: Tasks) -> Results:
    stop = threading.Event()
    shared = stop if isinstance(executor, ThreadPoolExecutor) else None
    try:
        yield from _on(executor, partial(_fit_one, stop=shared), tasks)
    finally:
        stop.set()


def _on_local_processes(tasks: Tasks) -> Results:
    # Forked workers need no `if __name__ == "__main__"` in the user's script.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    workers = backend.at_once(_BYTES_PER_WORKER)
    lost = set()
    # A pipe, because setting an Event waits for every listener, even one that has been killed.
    heard, stop = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(max(1, min(workers, len(tasks))), context, _listen, (heard,))
    with heard, stop:
        try:
            for key, result in _on(pool, _fit_until_stopped, tasks):
                if len(tasks) > 1 and isinstance(getattr(result, "error", None), BrokenProcessPool):
                    lost.add(key)
                else:
                    yield key, result
        finally:
            stop.send_bytes(b"")
            pool.shutdown(cancel_futures=True)
    # A killed worker breaks the whole pool. It held one of the first tasks lost, so those are run
    # again apart from the others.
    again = [key for key in tasks if key in lost]
    for keys in [*([key] for key in again[:workers]), again[workers:]]:
        if keys:
            yield from _on_local_processes({key: tasks[key] for key in keys})


def _listen(heard: Connection) -> None:
    """Have this worker interrupted when its parent says so, and not by the terminal's Ctrl-C."""

    def interrupt_when_told() -> None:
        heard.poll(None)
        _STOPPED.set()
        signal.pthread_kill(main, signal.SIGINT)

    main = threading.get_ident()
    _disregard_interrupts()
    threading.Thread(target=interrupt_when_told, daemon=True).start()


def _disregard_interrupts() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # the chains would inherit SIG_IGN


def _fit_until_stopped(*task: Any) -> Fit:
    """Between fits, an interrupt would kill the worker, and the pool would then kill the others
    before they had stopped their chains."""

    def check(*_: Any) -> None:
        if _STOPPED.is_set():
            _disregard_interrupts()  # a second would cut the clearing up short
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, check)
    try:
        check()
        return _fit_one(*task)
    finally:
        _disregard_interrupts()


def _seed_for(seed: int, key: Hashable) -> int:
    parts = key if isinstance(key, tuple) else (key,)
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return int(np.random.default_rng([seed, *digest[:8]]).integers(2**31))


def _fit_one(
    model: Any, data: Any, seed: int, options: dict[str, Any], stop: threading.Event | None = None
) -> Fit:
    # Warning filters are shared by threads, so the fit is told not to warn by a context variable.
    token = SILENT.set(True)
    try:
        with backend.one_core(), backend.stopped_by(stop):
            return model.fit(data, seed=seed, progress=False, **options)
    finally:
        SILENT.reset(token)


def _warn(results: dict[Hashable, Any]) -> None:
    failed = {key: each.error for key, each in results.items() if isinstance(each, FitFailure)}
    doubtful = [key for key, each in results.items() if each and not each.diagnostics.ok]
    if failed:
        first = next(iter(failed))
        warnings.warn(
            f"{len(failed)} of {len(results)} data sets could not be fitted, starting with "
            f"{list(failed)[:_NAMES_SHOWN]}. For {first!r}: {failed[first]}",
            stacklevel=3,
        )
    if doubtful:
        warnings.warn(
            f"{len(doubtful)} of {len(results)} fits did not pass their diagnostics, starting with "
            f"{doubtful[:_NAMES_SHOWN]}. See each one's diagnostics.problems.",
            ConvergenceWarning,
            stacklevel=3,
        )
