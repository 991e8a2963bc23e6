version: 2  # whose defaults it was tuned with
env: popgym-CountRecallEasy-v0
total_steps: 1_000_000
network:
  encoder_sizes: [32]
  memory_sizes: [64]
  activation: relu
  prev_action_input: false
ppo:
  lr: 4e-3
  rollout_length: 52  # an episode
  epochs: 3
  minibatches: 4
  gamma: 0  # an answer changes nothing that follows
  entropy: 0.2  # or the rare counts are never tried
