# POPGym's own task: there is no mask, and a square can be opened twice.
version: 2  # whose defaults it was tuned with
env: popgym-MineSweeperEasy-v0
total_steps: 1_500_000
num_envs: 64
network:
  activation: relu
ppo:
  lr: 3e-3
  rollout_length: 16
  epochs: 2
  minibatches: 4
  gamma: 1
  gae_lambda: 0.6
  entropy: 0.1
  anneal_entropy: true
  value_weight: 2
