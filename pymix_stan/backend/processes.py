"""Run child processes side by side, with no threads or sleeps, and never leave one behind."""

import os
import selectors
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

Watch = Callable[[bytes], object]

_TICK_SECONDS = 1.0
_MESSAGE_LINES = 30
_STOP: ContextVar[threading.Event | None] = ContextVar("stop", default=None)
_WATCH: ContextVar[Watch] = ContextVar("watch", default=lambda chunk: None)


@dataclass(frozen=True)
class Job:
    """A command, and the file that takes its standard output."""

    command: Sequence[str]
    log: Path = Path(os.devnull)
    environment: Mapping[str, str] | None = None
    # A job with children of its own gets a process group, so that they can all be stopped. Others
    # stay in Python's group, where they end with the terminal.
    has_children: bool = False


@dataclass(frozen=True)
class Outcome:
    """How the job at position `index` ended."""

    index: int
    status: int
    errors: str

    @property
    def message(self) -> str:
        """The end of the job's standard error, and the signal that ended it, if one did."""
        lines = [line for line in self.errors.splitlines() if line.strip()][-_MESSAGE_LINES:]
        if self.status < 0:
            lines.append(f"Ended by a signal: {signal.strsignal(-self.status)}.")
        return "\n".join(lines) or f"Exit status {self.status}."


@contextmanager
def stopped_by(stop: threading.Event | None) -> Iterator[None]:
    """Interrupt this thread's wait on its children once `stop` is set, as Ctrl-C cannot."""
    token = _STOP.set(stop)
    try:
        yield
    finally:
        _STOP.reset(token)


@contextmanager
def ticking(tick: Callable[[], object]) -> Iterator[None]:
    """Call `tick` about once a second while this thread waits on children that nothing watches."""
    token = _WATCH.set(lambda chunk: tick())
    try:
        yield
    finally:
        _WATCH.reset(token)


@contextmanager
def running(
    jobs: Sequence[Job], at_once: int, watch: Watch | None = None
) -> Iterator[Iterator[Outcome]]:
    """Give the outcomes of `jobs` as they end. Leaving the block kills those still running.

    `watch` receives standard error as it arrives, and empty bytes after each silent second.
    """
    with closing(_outcomes(jobs, at_once, watch or _WATCH.get())) as outcomes:
        yield outcomes


def run(job: Job, watch: Watch | None = None) -> Outcome:
    """Run one job to its end."""
    with running([job], 1, watch) as outcomes:
        return next(outcomes)


def _outcomes(jobs: Sequence[Job], at_once: int, watch: Watch) -> Generator[Outcome]:
    waiting = deque(range(len(jobs)))
    active: dict[int, subprocess.Popen[bytes]] = {}
    errors = [bytearray() for _ in jobs]
    # A job's standard error closes when it ends, so waiting on those pipes waits on the jobs.
    selector = selectors.PollSelector()

    def fill() -> None:
        while waiting and len(active) < at_once:
            index = waiting.popleft()
            with interrupt_held():
                active[index] = _start(jobs[index])
            selector.register(active[index].stderr, selectors.EVENT_READ, index)  # type: ignore[arg-type]

    try:
        fill()
        while active:
            if (stop := _STOP.get()) and stop.is_set():
                raise KeyboardInterrupt
            ready = selector.select(_TICK_SECONDS)
            ended = []
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    errors[key.data] += chunk
                    watch(chunk)
                else:
                    ended.append(key.data)
            if not ready:
                watch(b"")
                # A fork in another thread can inherit a pipe and hold it open.
                ended = [index for index, process in active.items() if process.poll() is not None]
            for index in ended:
                selector.unregister(active[index].stderr)  # type: ignore[arg-type]
                status = _reap(active[index])
                del active[index]
                fill()  # first, so that the cores are busy while the caller reads the output
                yield Outcome(index, status, errors[index].decode(errors="replace"))
    finally:
        for index, process in active.items():
            with suppress(ProcessLookupError):
                if jobs[index].has_children:
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
        for process in active.values():
            _reap(process)


@contextmanager
def interrupt_held() -> Iterator[None]:
    """Put off Ctrl-C, which would otherwise lose a child that has started and is not yet listed."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *received: held.append(received))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for received in held[:1]:
            handler(*received)


def _start(job: Job) -> subprocess.Popen[bytes]:
    with job.log.open("wb", buffering=0) as log:
        return subprocess.Popen(
            job.command,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.PIPE,
            env=job.environment,
            process_group=0 if job.has_children else None,
        )


def _reap(process: subprocess.Popen[bytes]) -> int:
    with process:
        return process.wait()
