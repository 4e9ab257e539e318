"""Work in threads, on the cores that this process may use."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    function: Callable[[Item], Result], tasks: Iterable[Item], workers: int, ahead: int = 0
) -> Generator[Result, None, None]:
    """`map` that looks only `ahead` tasks ahead, two a worker by default, so that memory stays
    bounded. Closing it drops the tasks that have not begun."""
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for task in tasks:
            running.append(pool.submit(function, task))
            if len(running) > (ahead or 2 * workers):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
