version: 2  # whose defaults it was tuned with
env: builtin/CartPoleNoVelocity
total_steps: 50_000
network:
  encoder_sizes: [64]
  memory_sizes: [64]
  head_sizes: [64]
  shared: false
  activation: relu
ppo:
  gae_lambda: 0.95
  epochs: 10
  anneal_clip: true
  entropy: 0
