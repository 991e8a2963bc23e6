"""Timing a call that passes its state on to the next. Peers' environments import this too."""

import time
from collections.abc import Callable
from typing import Any


def calls_per_second(call: Callable[[Any], Any], calls: int = 4000) -> float:
    state = call(call(None))
    began = time.perf_counter()
    for _ in range(calls):
        state = call(state)
    return calls / (time.perf_counter() - began)
