# Trains on 10 jobs, for use on any number. All that matters is in the observation, so it needs no memory.
env: examples/tasks.py:Jobs
env_kwargs: {form: sequence}
total_steps: 300_000
network: {candidates: obs.jobs, memory: none}
