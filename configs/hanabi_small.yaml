# Cooperative self-play in JaxMARL's Hanabi, cut down to a best score of 9. Its observation holds the hints so far.
env: jaxmarl/hanabi
env_kwargs:
  {num_colors: 3, num_ranks: 3, hand_size: 3, max_info_tokens: 5, max_life_tokens: 3, num_cards_of_rank: [3, 2, 1]}
total_steps: 25_000_000
network: {memory: none, prev_action_input: true}
eval: {episodes: 5000}
