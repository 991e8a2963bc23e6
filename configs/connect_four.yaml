# Self-play on a PettingZoo game. Half of the games are against random moves.
version: 2  # whose defaults it was tuned with
env: pettingzoo/classic/connect_four-v3
total_steps: 100_000
network: {memory: none, activation: relu}
ppo: {gae_lambda: 0.8}
self_play: {random_share: 0.5}
eval: {episodes: 1000}
