# The same game, with its card ids read as categories. -99 pads them, and means nothing.
version: 2  # whose defaults it was tuned with
env: examples/tasks.py:Cards85
agent: c51
total_steps: 2_000_000
network: {categories: [obs.observation], padding: -99, activation: relu}
c51: {gamma: 0.9, n_step: 1, lr: 1e-3, epsilon: 0.1, atoms: 21, dueling: true}
