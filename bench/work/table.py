"""Every op, generated and in the library, beside PyTorch: the means and the worst. `make bench-ops` has them all."""

import statistics

from ops import CLOSE_ENOUGH, LONG_WORK, SCALES, measure_all

from work import Row

MEAN_GOAL, SMALL_GOAL, WORST_SHOWN = 2, 4, 6


def summary(kind: str, measured: list, ours: str, theirs: str, goal: float):
    """The worst rows, under a count of all that miss the goal."""
    peer = "PyTorch" if theirs == "pytorch" else theirs
    rows = [
        Row(kind, f"{row.case['op']}, {row.entry}, {row.scale}", goal, getattr(row, ours), peer, getattr(row, theirs))
        for row in measured
    ]
    short = sorted((row for row in rows if row.ratio < goal), key=lambda row: row.ratio)
    yield from short[:WORST_SHOWN]
    if short:
        yield mean(kind, f"the {len(short)} of {len(rows)} that miss", goal, short)
    yield mean(kind, f"all {len(rows)}", goal if theirs == "generated" else MEAN_GOAL, rows)
    for scale in SCALES if theirs == "pytorch" else ():
        for entry in ("forward", "backward"):
            own = [row for row, source in zip(rows, measured) if (source.scale, source.entry) == (scale, entry)]
            goal = SMALL_GOAL if scale == "small" and ours == "generated" else MEAN_GOAL
            yield from [mean(kind, f"{len(own)}, {entry}, {scale}", goal, own)] if own else []


def mean(kind: str, name: str, goal: float, rows: list[Row]) -> Row:
    ours, theirs = map(statistics.geometric_mean, zip(*((row.ours, row.theirs) for row in rows)))
    return Row(kind, f"geometric mean of {name}", goal, ours, rows[0].peer, theirs)


def rows(options):
    measured = measure_all(options.seed, "")
    yield from summary("Op", measured, "generated", "pytorch", 1)
    for kind, ours in {"Library op": "library", "Graph op": "graph", "LuaJIT op": "luajit"}.items():
        own = [row for row in measured if getattr(row, ours)]
        yield from summary(kind, own, ours, "pytorch", 1)
        long = [row for row in own if row.generated > LONG_WORK]
        yield from summary(f"{kind} over 100 µs", long, ours, "generated", 1 / CLOSE_ENOUGH)
