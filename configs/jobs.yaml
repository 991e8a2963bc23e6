# Scheduling, with a Dict observation. For the other forms, add
#   env_kwargs.form=tuple mask=obs.0    or    env_kwargs.form=flat "mask=obs[41:51]"
env: examples/tasks.py:Jobs
total_steps: 500_000
