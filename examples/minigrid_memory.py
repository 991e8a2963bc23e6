"""MiniGrid's smallest memory task, without its mission, which is the same text in every episode."""

import gymnasium as gym


def without_mission():
    return gym.wrappers.FilterObservation(gym.make("minigrid:MiniGrid-MemoryS7-v0"), ["image", "direction"])
