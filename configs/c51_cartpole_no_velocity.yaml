version: 2  # whose defaults it was tuned with
env: builtin/CartPoleNoVelocity
agent: c51
total_steps: 300_000
network:
  encoder_sizes: [64]
  memory_sizes: [64]
  head_sizes: [64]
  activation: relu
c51:
  lr: 1e-3
  n_step: 5
  target_period: 50
  v_min: 0
  v_max: 100
  dueling: true
