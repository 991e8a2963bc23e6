# Continuous actions, with the velocity hidden. Sine and cosine do better unstandardised.
version: 2  # whose defaults it was tuned with
env: examples/pendulum.py:without_velocity
total_steps: 100_000
network:
  memory: lstm
  shared: false
  encoder_sizes: []
  memory_sizes: [64]
  head_sizes: [64, 64]
  prev_action_input: false
  normalize_obs: false
ppo:
  lr: 1e-3
  rollout_length: 64
  sequence_length: 32
  epochs: 15
  minibatches: 8
  gamma: 0.95
  gae_lambda: 0.9
  clip: 0.15
  entropy: 0.02
  anneal_entropy: true
