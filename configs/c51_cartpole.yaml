version: 2  # whose defaults it was tuned with
env: CartPole-v1
agent: c51
total_steps: 250_000
network:
  memory: none
  activation: relu
  prev_action_input: false
c51:
  lr: 1e-3
  n_step: 5
  target_period: 50
  batch_size: 128
  replay_ratio: 4
  buffer_size: 250_000
  v_min: 0
  v_max: 100
  dueling: true
