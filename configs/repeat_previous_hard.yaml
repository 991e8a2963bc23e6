# The card from 64 steps ago is asked for, which the window must reach.
env: popgym-RepeatPreviousHard-v0
total_steps: 1_000_000
network:
  memory: transformer
  window: 72
  encoder_sizes: [32]
  memory_sizes: [32]
  head_sizes: [32]
ppo: {gamma: 0, epochs: 3, value_weight: 1}  # an answer changes nothing that follows
