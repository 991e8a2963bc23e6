"""A video of one episode, from an environment that renders, for `evaluate --video`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_masked.envs.gym.adapter import original_env
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.errors import UsageError, format_value
from jaxrl_masked.evaluation.evaluator import Evaluator
from jaxrl_masked.evaluation.opening import open_env_for
from jaxrl_masked.evaluation.players import PolicyPlayer
from jaxrl_masked.policy.policy import Policy
from jaxrl_masked.recordings.records import is_last
from jaxrl_masked.rollouts.runner import make_batch
from jaxrl_masked.runtime.seeds import Stream, env_seeds, generator
from jaxrl_masked.self_play.loading import load_opponent
from jaxrl_masked.system import imports

MAX_FRAMES = 1_000  # a GIF's are all in memory at once
_RENDER_FIX = 'It must take render_mode="rgb_array", and return an RGB array from render().'


def save_video(
    policy: Policy,
    out: Path,
    *,
    env: Any,
    env_kwargs: Any,
    greedy: bool | None,
    seed: int,
    max_steps: int,
    opponent: Any,
    **reading: Any,
) -> int:
    """Write one episode to `out`, and return the number of frames. The keywords are as for `jm.evaluate`."""
    if (suffix := out.suffix.lower()) not in (".gif", ".mp4"):
        raise UsageError(f"--video is {out}, but it must end in .gif or .mp4.")
    if os.path.lexists(out) or not out.parent.is_dir():
        why = "exists already" if os.path.lexists(out) else "lies in no folder that exists"
        raise UsageError(f"--video is {out}, which {why}.\nChoose another name.")
    imageio = imports.import_extra("imageio", "imageio.v2", "imageio_ffmpeg", needed_by="--video").v2
    try:
        _, opened = open_env_for(
            policy._data, env, env_kwargs | {"render_mode": "rgb_array"}, seed, 1, **reading
        )
    except (UsageError, TypeError) as error:
        if "render_mode" not in str(error):
            raise
        raise UsageError(
            f"--video needs an environment that renders, and {env} does not.\n{_RENDER_FIX}"
        ) from None
    if isinstance(opened.env, Env) or opened.slots:
        raise UsageError(f"--video needs a single Gymnasium or PettingZoo environment, and {env} is none.")
    opponent, rng = load_opponent("opponent", opponent, opened), generator(seed, Stream.EVALUATION)
    seated, _ = Evaluator(opened, opponent, max_steps, 1).prepare(PolicyPlayer(policy._data, greedy=greedy))
    batch: Any = make_batch(seated, env_seeds(rng, 1))
    frames = 0
    with (
        closing(batch),
        tempfile.TemporaryDirectory(dir=out.parent) as scratch,
    ):
        renderer = original_env(batch.envs[0]) if opponent else batch.envs[0]
        fps = getattr(renderer, "metadata", {}).get("render_fps") or 10
        mp4, gif = {"fps": fps, "macro_block_size": 2}, {"duration": max(1000 / fps, 20), "loop": 0}
        unfinished = Path(scratch, f"film{suffix}")
        with imageio.get_writer(unfinished, **(mp4 if suffix == ".mp4" else gif)) as writer:
            for _ in islice(_play_episode(batch, policy, greedy, rng), min(max_steps + 1, MAX_FRAMES)):
                writer.append_data(_as_frame(renderer.render()))
                frames += 1
        unfinished.rename(out)
    return frames


def _play_episode(
    batch: GymBatch, policy: Policy, greedy: bool | None, rng: np.random.Generator
) -> Iterator[None]:
    """Play one episode in a `batch` of one, and yield after the reset and after each step."""
    actions, state = policy._actions, None
    row = batch.step(np.zeros(1, actions.code))
    yield
    while not is_last(row)[0]:
        mask = actions.flags(row["mask"])[0].reshape(actions.mask_shape) if not actions.continuous else None
        _, state = policy.act(batch.observations[0], state, mask=mask, greedy=greedy, rng=rng)
        row = batch.step(state.prev_action)
        yield


def _as_frame(frame: Any) -> np.ndarray:
    """What `render()` returned, as [H, W, 3 or 4] uint8. Floats that are all 1 or less are scaled up."""
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] in (3, 4)):
        raise UsageError(f"The environment's render() returned {format_value(frame)}.\n{_RENDER_FIX}")
    return np.array(frame if frame.dtype.kind != "f" or frame.max() > 1 else frame * 255, np.uint8)
