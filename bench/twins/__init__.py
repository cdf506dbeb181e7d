"""Each op of the table in PyTorch, under the same name and keywords, and with PyTorch's own kernel where it has one.

A twin gives one tensor or a tuple. Any result but the first may be a function that computes it, so that it costs
nothing in a benchmark.
"""

from . import elementwise, layers, moving, recurrent, reductions, windows

TWINS = {
    **elementwise.TWINS,
    **reductions.TWINS,
    **layers.TWINS,
    **windows.TWINS,
    **recurrent.TWINS,
    **moving.TWINS,
}
RANDOM = {"random_normal", "random_uniform", "bernoulli", "multinomial"}
