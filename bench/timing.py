import math
import time

SECONDS_A_ROUND = 0.01


def repeat(function, count: int) -> None:
    for _ in range(count):
        function()


def fastest(functions: list, rounds: int = 5) -> list[float]:
    """The least time of each, from rounds in which they take turns. One that has a `repeat` loops by itself."""
    best, counts = [math.inf] * len(functions), [1] * len(functions)
    for _ in range(rounds + 1):
        for position, function in enumerate(functions):
            function()  # the one before it has emptied the caches
            start = time.perf_counter()
            getattr(type(function), "repeat", repeat)(function, counts[position])
            best[position] = min(best[position], (time.perf_counter() - start) / counts[position])
            counts[position] = max(int(SECONDS_A_ROUND / best[position]), 1)
    return best
