# The card from 32 steps ago is asked for. An LRU's turning state tells apart how long ago each came.
version: 2  # whose defaults it was tuned with
env: popgym-RepeatPreviousMedium-v0
total_steps: 2_000_000
num_envs: 8
network:
  memory: lru
  encoder_sizes: []
  head_sizes: [64]
  activation: relu
  prev_action_input: false
ppo:
  lr: 5e-3
  rollout_length: 104  # an episode, so that gradients reach back to every card
  epochs: 2
  gamma: 0  # an answer changes nothing that follows
  entropy: 0.05
