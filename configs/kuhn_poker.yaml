# Self-play with hidden cards. So small a game bears a firmer magnet, and needs less exploring, than the defaults give.
env: open_spiel/kuhn_poker
total_steps: 2_500_000
network: {memory: none, prev_action_input: true, encoder_sizes: [64], head_sizes: [64]}
ppo: {magnet: 0.5, log_barrier: 0.02}
