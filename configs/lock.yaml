# Sixteen doors, with a reward only behind the last. Add imitation.data=DIR to learn it.
version: 2  # whose defaults it was tuned with
env: examples/lock.py:lock
total_steps: 100_000
ppo: {gae_lambda: 0.8}
c51: {dueling: true}
