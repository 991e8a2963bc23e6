# Each waiting job is a row of a Sequence, and action i runs row i.
version: 2  # whose defaults it was tuned with
env: examples/tasks.py:Jobs
env_kwargs: {form: sequence}
network: {candidates: obs.jobs}
total_steps: 500_000
