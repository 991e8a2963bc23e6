# Self-play in RLCard's Gin Rummy, evaluated against a script. The observation holds all the cards that were seen.
env: rlcard/gin-rummy
total_steps: 4_000_000
network: {memory: none, prev_action_input: true}
eval: {opponent: "examples/gin_rummy.py:expert", episodes: 2000, every: off}
