"""Threads that give way to the event loop, so that health checks and refusals stay quick under overload."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

NICENESS, LOWEST_PRIORITY = 7, 19


def deferential_threads(count: int, name: str, *, niceness: int = NICENESS) -> ThreadPoolExecutor:
    """Threads that these start, such as an engine's, inherit their priority."""
    return ThreadPoolExecutor(count, name, initializer=_give_way, initargs=(niceness,))


def trim_heap() -> None:
    """glibc keeps each thread's freed pages until it is asked for them."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _give_way(niceness: int) -> None:
    if sys.platform == "linux":  # elsewhere a process has one priority for all its threads
        os.nice(niceness)
