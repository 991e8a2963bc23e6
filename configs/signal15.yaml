# A cue that must be remembered for 4 to 10 steps. The mask comes from action_masks().
env: examples/tasks.py:Signal15
total_steps: 200_000
num_envs: 4
