# Tours of 20 cities. The row of each open city is scored by the same weights.
env: builtin/TSP
total_steps: 8_000_000
num_envs: 256
network: {candidates: obs.cities, memory: none, row_sizes: [64, 64, 32], encoder_sizes: [64], head_sizes: [64]}
ppo:
  lr: 2e-3
  gamma: 1
  gae_lambda: 0.8
  entropy: 0.02
  anneal_entropy: true
  value_weight: 1
  epochs: 1
  minibatches: 16
