# Self-play in a trick-taking game for two pairs. The observation says which cards are gone, so there is no memory.
env: examples/whist.py:whist
total_steps: 5_000_000
network: {memory: none, prev_action_input: true}
