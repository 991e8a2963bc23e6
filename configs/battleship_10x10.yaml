# As in pobax: the agent sees one bit and its previous shot. The mask limits its choice, but is no input.
version: 2  # whose defaults it was tuned with
env: builtin/Battleship
total_steps: 10_000_000
network:
  mask_input: false
  memory: mingru
  head_sizes: []
  activation: relu
  # The shots still needed depend mostly on the counts of shots and of hits, which a small critic can keep.
  shared: false
  critic_width: 32
  critic_obs_only: true
ppo:
  lr: 5e-3
  rollout_length: 96
  epochs: 1
  gamma: 1
  gae_lambda: 0.3
  entropy: 0.015
  anneal_entropy: true
  value_weight: 1
