"""Keep NumPy's many small matrix products on one thread."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_OWNER = threading.Lock()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Idle BLAS threads spin for a while, on cores that the chains need.

    The limit belongs to the process, so one thread at a time sets it: a second would take the
    first's limit for the user's, and restore that. Nor can the last to leave restore it for all,
    as threadpoolctl heeds only the thread that set it.
    """
    with ExitStack() as stack:
        if _OWNER.acquire(blocking=False):
            stack.callback(_OWNER.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
