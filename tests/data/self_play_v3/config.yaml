version: 3
saved_in: /project/self_play_v3
env: pgx/kuhn_poker
env_kwargs: {}
mask: timestep
mask_form: auto
max_legal: null
ignore: []
old_gym: false
info_keys: []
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
  row_sizes: [64]
  categories: []
  padding: null
  embedding_size: 8
  conv_channels: [32, 32]
ppo: {optimizer: adam, lr: 0.004, anneal_lr: true, rollout_length: 8, 
    sequence_length: null, epochs: 1, minibatches: 2, gamma: 1.0, gae_lambda: 
    1.0, clip: 0.2, anneal_clip: false, entropy: 0.0, anneal_entropy: false, 
    value_weight: 1.0, critic_warmup: 0, magnet: 0.2, magnet_period: 1, 
    log_barrier: 0.04, average_weights: true, max_grad_norm: 0.5, target_kl: 
    null, normalize_reward: true, normalize_advantage: true}
self_play: {opponent: self, teams: null, roles: null, hidden_information: true, 
    pool_share: 0.0, pool_size: null, latest_share: null, random_share: null}
eval:
  episodes: 2
  env: null
  env_kwargs: {}
  every: auto
  max_steps: 10000
  opponent: null
checkpoint: {seconds: 60.0, keep: 2, snapshots: 0}
