# A trick-taking game with 91 actions. The mask is in obs["valid_actions"].
env: examples/tasks.py:Cards85
total_steps: 500_000
