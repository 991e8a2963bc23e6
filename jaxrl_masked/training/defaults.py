"""The values of an agent's `auto` keys, which follow from the task."""

from dataclasses import replace

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.agents.spec import TaskFacts
from jaxrl_masked.config.schema import Config
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.self_play.settings import self_play_kind


def needs_survey(config: Config, game: GameInfo | None = None) -> bool:
    """Whether any key that follows the kind of rewards is at `auto`. In self-play they follow the `game`."""
    own = getattr(config, config.agent)
    return not self_play_kind(config, game) and any(
        getattr(own, name) is None for name in AGENTS[config.agent].surveyed_keys
    )


def with_task_defaults(config: Config, opened: OpenedEnv | None, parent: PolicyData | None) -> Config:
    """The config with a value for `network.prev_action_input` and each `auto` key that follows the task.

    Args:
      opened: the environment, which was surveyed if `needs_survey` asked for it
      parent: the policy that `init_from` names
    """
    network = replace(config.network, prev_action_input=config.network.sees_prev_action)
    config = replace(config, network=network)
    if opened is None:
        return config
    facts = TaskFacts(
        rewards=opened.rewards or "sparse",  # without a survey, nothing is taken that depends on it
        continuous=opened.interface.actions.continuous,
        from_clone=parent is not None and not AGENTS[parent.agent].learns_values,
        total_steps=config.total_steps,
        self_play=self_play_kind(config, opened.game),
        moves_per_seat=opened.moves_per_seat,
    )
    own, values = getattr(config, config.agent), AGENTS[config.agent].task_defaults(facts)
    chosen = {name: value for name, value in values.items() if getattr(own, name) is None}
    return replace(config, **{config.agent: replace(own, **chosen)})
