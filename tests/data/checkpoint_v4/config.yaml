version: 4
saved_in: /project/runs/c51
env: builtin/Pairs
env_kwargs: {}
mask: timestep
mask_form: auto
max_legal: null
ignore: []
old_gym: false
info_keys: []
max_rows: null
max_edges: null
agent: c51
total_steps: 96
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
  prev_action_input: true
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
c51: {optimizer: adam, lr: 0.002, anneal_lr: true, max_grad_norm: 10.0, gamma: 
    0.99, truncation: auto, n_step: 3, target_period: 10, atoms: 11, v_min: null,
  v_max: null, dueling: false, rank: 8, epsilon: 0.05, epsilon_start: 1.0, 
    epsilon_fraction: 0.2, epsilon_spread: 0.0, buffer_size: 128, warmup: null, 
    rollout_length: 4, sequence_length: 4, burn_in: 2, batch_size: 4, 
    replay_ratio: 4.0, priority_exponent: 0.5, importance_exponent: 0.5}
eval:
  episodes: 4
  env: null
  env_kwargs: {}
  every: auto
  max_steps: 10000
  opponent: null
checkpoint: {seconds: 60.0, keep: 1, snapshots: 0}
