version: 4
saved_in: /project/runs/s
env: builtin/CartPole
env_kwargs: {}
mask: none
mask_form: auto
max_legal: null
ignore: []
old_gym: false
info_keys: []
max_rows: null
max_edges: null
agent: ppo
total_steps: 64
num_envs: 2
workers: 0
worker_timeout: 600.0
devices: null
hosts: 1
seed: 0
init_from: null
quiet: false
network:
  memory: none
  encoder: auto
  encoder_sizes: []
  memory_sizes: [128]
  window: 64
  head_sizes: []
  residual: true
  shared: true
  critic_width: null
  critic_obs_only: false
  critic_input: null
  activation: relu
  layer_norm: true
  matmul: float32
  prev_action_input: false
  mask_input: true
  ids_input: true
  action_features: true
  normalize_obs: true
  normalizer: robust
  candidates: null
  row_encoder: pool
  row_layers: 2
  edges: null
  padded_rows: false
  row_sizes: [64]
  categories: []
  padding: null
  embedding_size: 8
  conv_channels: [32, 32]
ppo: {optimizer: soap, lr: 0.01, anneal_lr: true, rollout_length: 16, 
    sequence_length: null, epochs: 3, minibatches: 2, gamma: 0.99, truncation: 
    auto, gae_lambda: 0.95, clip: 0.2, anneal_clip: false, entropy: 0.02, 
    anneal_entropy: false, value_weight: 1.0, critic_warmup: 0, magnet: 0.0, 
    magnet_period: 0, log_barrier: 0.0, average_weights: false, max_grad_norm: 
    0.5, target_kl: null, normalize_reward: true, normalize_advantage: true}
eval:
  episodes: 2
  env: null
  env_kwargs: {}
  every: auto
  max_steps: 10000
  opponent: null
checkpoint: {seconds: 60.0, keep: 2, snapshots: 0}
