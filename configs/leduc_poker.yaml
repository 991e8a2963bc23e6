# Self-play with hidden cards, at the defaults.
env: open_spiel/leduc_poker
total_steps: 5_000_000
