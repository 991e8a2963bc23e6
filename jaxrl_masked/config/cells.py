"""The registry of memory cells. A new one needs its file in `networks/memory/`, and a line below."""

# The `module:class` of each cell. It is not imported, since a config is checked without JAX.
CELLS = {
    "gru": "jaxrl_masked.networks.memory.gru:GRU",
    "lstm": "jaxrl_masked.networks.memory.lstm:LSTM",
    "mingru": "jaxrl_masked.networks.memory.mingru:MinGRU",
    "lru": "jaxrl_masked.networks.memory.lru:LRU",
    "transformer": "jaxrl_masked.networks.memory.transformer:Transformer",
}
