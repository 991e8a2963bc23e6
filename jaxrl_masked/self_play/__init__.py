"""Who takes a game's seats: the learner, random play, scripts, saved policies, and past selves."""
