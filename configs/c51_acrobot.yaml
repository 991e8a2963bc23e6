# Random play seldom reaches the goal, so epsilon falls early and targets look far ahead.
version: 2  # whose defaults it was tuned with
env: Acrobot-v1
agent: c51
total_steps: 250_000
network:
  memory: none
  activation: relu
  prev_action_input: false
  encoder_sizes: [64]
  head_sizes: [64, 64]
c51:
  lr: 4e-3
  n_step: 10
  target_period: 25
  batch_size: 256
  replay_ratio: 8
  buffer_size: 50_000
  warmup: 2000
  epsilon_fraction: 0.05
  v_min: -100
  v_max: 0
  dueling: true
