"""Recorded episodes: their files, other people's forms of them, and streaming them to a learner.

Inside this package an episode of T steps is `[T + 1]` records of its interface's layout. The action
on a row is the next row's `prev_action`.
"""
