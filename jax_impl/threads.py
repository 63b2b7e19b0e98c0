"""Calling JAX from other threads."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def carrying_jax_context(function: Callable[..., T]) -> Callable[..., T]:
    """JAX's `with` blocks hold for one thread only, and these three change the results."""
    config: Any = jax.config
    x64, device = config.jax_enable_x64, config.jax_default_device
    precision = config.jax_default_matmul_precision

    def carried(*args: Any) -> T:
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            jax.default_matmul_precision(precision),
        ):
            return function(*args)

    return carried


def map_ahead(function: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """`map` on several threads, which stay only a few items ahead of the reader."""
    items = iter(items)
    first = list(itertools.islice(items, 2 * threads))
    if threads == 1 or len(first) == 1:
        yield from map(function, itertools.chain(first, items))
        return
    carried = carrying_jax_context(function)
    with ThreadPoolExecutor(threads) as pool:
        started = collections.deque(pool.submit(carried, item) for item in first)
        while started:
            result = started.popleft().result()
            started.extend(pool.submit(carried, item) for item in itertools.islice(items, 1))
            yield result
