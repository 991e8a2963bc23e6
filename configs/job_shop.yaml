# Random job shops of 10 jobs on 4 to 10 machines. The policy then schedules problems of any size.
env: builtin/JobShop
env_kwargs: {jobs: 10, machines: [4, 10]}
total_steps: 8_000_000
num_envs: 128
network: {candidates: obs.jobs, memory: none, encoder_sizes: [64], head_sizes: [64]}
ppo: {gamma: 1, gae_lambda: 0.9, entropy: 0.08, value_weight: 1, epochs: 1, minibatches: 4}
