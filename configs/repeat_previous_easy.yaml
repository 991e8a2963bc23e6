version: 2  # whose defaults it was tuned with
env: popgym-RepeatPreviousEasy-v0
total_steps: 400_000
network: {prev_action_input: false}
ppo: {gae_lambda: 0.8}
