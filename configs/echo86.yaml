# Name the symbol of two steps ago. The mask is in info["action_mask"].
env: examples/tasks.py:Echo86
total_steps: 300_000
