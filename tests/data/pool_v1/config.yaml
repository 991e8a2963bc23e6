version: 1
env: pgx/kuhn_poker
env_kwargs: {}
mask: timestep
max_rows: null
agent: ppo
total_steps: 64
num_envs: 4
workers: 0
worker_timeout: 600.0
devices: 1
hosts: 1
seed: 0
init_from: null
quiet: true
network:
  memory: gru
  encoder: auto
  encoder_sizes: [4]
  memory_sizes: [4]
  head_sizes: []
  residual: true
  shared: true
  critic_width: null
  critic_obs_only: false
  activation: tanh
  matmul: float32
  prev_action_input: true
  mask_input: true
  normalize_obs: true
  candidates: null
  row_sizes: [64]
  categories: []
  padding: null
  embedding_size: 8
  conv_channels: [32, 32]
ppo: {lr: 0.002, anneal_lr: true, rollout_length: 8, sequence_length: null, 
    epochs: 1, minibatches: 2, gamma: 0.99, gae_lambda: 0.9, clip: 0.2, 
    anneal_clip: false, entropy: 0.01, anneal_entropy: false, value_weight: 0.5, 
    max_grad_norm: 0.5, target_kl: null, normalize_reward: true, 
    normalize_advantage: true}
self_play: {opponent: pool, pool_size: 2, latest_share: 0.5, random_share: 0.2}
eval: {episodes: 2, every: auto, max_steps: 10000, opponent: null}
checkpoint: {seconds: 60.0, keep: 2}
