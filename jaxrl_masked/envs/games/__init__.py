"""Games for several players: `jm.Game` in JAX, and a `HostGame` for each protocol that runs on the host.

Either kind is probed as an environment in which the caller takes every turn. To be played it is *seated*: it
becomes an environment whose rows are the turns of the learner's seats, and others play the rest in between.
Each game draws one of those seats as its own, whose team's rewards are the rows' `reward`. If a game ends
before the learner has moved, the episode is one step with no choice, which pays what that seat won.
"""
