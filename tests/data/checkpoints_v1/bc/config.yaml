version: 1
env: null
env_kwargs: {}
mask: auto
max_rows: null
agent: bc
total_steps: 256
num_envs: 4
workers: 0
worker_timeout: 600.0
devices: null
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
bc: {epochs: 2, lr: 0.003, anneal_lr: true, max_grad_norm: 1.0, held_out: 0.1}
imitation: {data: shown, min_return: null, sequence_length: 32, 
    batch_size: 2, memory_mib: 512.0, weight: 1.0, final_weight: null, 
    weight_fraction: 1.0, margin: 0.1, share: 0.25, buffer_size: 20000}
eval: {episodes: 4, every: auto, max_steps: 10000, opponent: null}
checkpoint: {seconds: 60.0, keep: 1}
