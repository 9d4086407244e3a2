"""The machine itself: no I/O, clock, randomness or `async`. Private; its values are re-exported above.

Read `machine`, `events`, `evolve` and `decide`, in that order.
"""
