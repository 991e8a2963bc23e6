# Draw cards toward 21, or stop. There is no mask.
env: examples/tasks.py:TwentyOne
total_steps: 100_000
