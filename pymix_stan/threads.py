"""Keep NumPy's many small matrix products on one thread."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Idle BLAS threads spin for a while, on cores that the chains need."""
    return _controller().limit(limits=1, user_api="blas")
