# A small board. Without env_kwargs it is the usual 10 x 10.
version: 2  # whose defaults it was tuned with
env: builtin/Battleship
env_kwargs:
  size: 5
  ships: [3, 2]
total_steps: 300_000
ppo:
  gamma: 1.0
