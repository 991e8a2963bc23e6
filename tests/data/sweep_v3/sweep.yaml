env: builtin/CartPole
total_steps: 64
num_envs: 2
network: {memory: none, encoder_sizes: [], head_sizes: []}
ppo: {rollout_length: 16}
eval: {episodes: 2}
sweep:
  grid: {ppo.lr: [0.01]}
