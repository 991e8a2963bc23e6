env: builtin/CartPole
total_steps: 100_000
network:
  encoder_sizes: [32]
  memory_sizes: [32]
  head_sizes: [32]
sweep:
  seeds: [0, 1, 2, 3]
  grid:
    ppo.lr: [1e-4, 3e-4, 1e-3, 3e-3]
