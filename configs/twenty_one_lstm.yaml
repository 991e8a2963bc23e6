# Separate actor and critic, each two stacked LSTMs with no layer before or after.
version: 2  # whose defaults it was tuned with
env: examples/tasks.py:TwentyOne
total_steps: 100_000
network:
  memory: lstm
  shared: false
  encoder_sizes: []
  memory_sizes: [128, 128]
  head_sizes: []
