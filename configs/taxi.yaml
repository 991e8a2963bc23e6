# Gymnasium's Taxi, with the mask that it gives in info["action_mask"].
version: 2  # whose defaults it was tuned with
env: Taxi-v4
total_steps: 300_000
network: {memory: none}
ppo: {gamma: 0.9, gae_lambda: 0.8, entropy: 0.03}
