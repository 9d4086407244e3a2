"""The machine itself: no I/O, clock, randomness or `async`. Private; its values are re-exported above.

Read `machine` first, and then `events`. `evolve` and `decide` hand over to the files in `loop`.
"""
