"""Our settings for the work that is timed. Each peer's script holds the same in its own terms."""

# The defaults of version 2 do the peers' work: plain Adam, and no inputs or layers that they lack.
PLAIN = "version=2"
UPDATE = [PLAIN, "ppo.rollout_length=128", "ppo.epochs=4", "ppo.minibatches=4"]
SIZES = ["network.memory_sizes=[128]", "network.head_sizes=[128]", "network.residual=false"]
NO_VELOCITY = "env=scripts.benchmarks.no_velocity:make"

JITTED = ["env=builtin/CartPole", "network.memory=gru", "network.encoder_sizes=[128]", *SIZES, *UPDATE]
GYMNASIUM = [NO_VELOCITY, "num_envs=64", "network.memory=lstm", "network.encoder_sizes=[]", *SIZES, *UPDATE]
MASKED = [
    "env=examples/tasks.py:Signal15",
    "num_envs=16",
    "network.memory=none",
    "network.encoder_sizes=[]",
    "network.head_sizes=[64,64]",
    *UPDATE,
]
C51 = [
    PLAIN,
    "env=CartPole-v1",
    "agent=c51",
    "network.memory=none",
    "network.encoder_sizes=[120]",
    "network.head_sizes=[84]",
    "network.activation=relu",
    "c51.atoms=101",
    "c51.v_min=-100",
    "c51.v_max=100",
    "c51.dueling=false",
    "c51.n_step=1",
    "c51.lr=2.5e-4",
    "c51.epsilon_start=0.05",
    "c51.priority_exponent=0",
    "c51.buffer_size=10000",
    "c51.warmup=0",
    "c51.target_period=50",
    "c51.batch_size=128",
    "c51.replay_ratio=12.8",  # an update for every ten steps
]


def changed(settings: list[str], *more: str) -> list[str]:
    """`settings`, with `more` in place of those for the same keys."""
    return list({word.partition("=")[0]: word for word in [*settings, *more]}.values())
