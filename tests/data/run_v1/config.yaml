version: 1
env: examples.tasks:Jobs
env_kwargs: {n: 3}
mask: obs.action_mask
agent: ppo
total_steps: 3000
num_envs: 16
workers: 0
seed: 0
quiet: true
network:
  memory: gru
  encoder: auto
  encoder_sizes: [6]
  memory_sizes: [6, 4]
  head_sizes: [4]
  residual: true
  shared: true
  activation: tanh
  prev_action_input: true
  mask_input: true
  normalize_obs: true
ppo: {lr: 0.01, anneal_lr: true, rollout_length: 32, sequence_length: null, 
    epochs: 4, minibatches: 2, gamma: 0.99, gae_lambda: 0.8, clip: 0.2, 
    anneal_clip: false, entropy: 0.01, anneal_entropy: false, value_weight: 0.5, 
    max_grad_norm: 0.5, target_kl: null, normalize_reward: true, 
    normalize_advantage: true}
eval: {episodes: 100, max_steps: 10000}
