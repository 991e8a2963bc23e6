# Self-play inside jit. The board says everything, so there is no memory.
version: 2  # whose defaults it was tuned with
env: pgx/tic_tac_toe
total_steps: 2_000_000
num_envs: 64
network: {memory: none, activation: relu}
ppo: {entropy: 0.1, gae_lambda: 0.5}
self_play: {random_share: 0.4}
eval: {episodes: 1000}
