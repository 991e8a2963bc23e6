"""`Pick`, with observations and rewards of awkward scales."""

import numpy as np

from tests.quirks import Pick


class OneWildObservation(Pick):
    """One glitch of 1e6, early in the run."""

    seen = 0

    def observe(self):
        self.seen += 1
        return np.full(6, 1e6, np.float32) if self.seen == 100 else self.values


class OneWildReward(Pick):
    """One reward of 1e6, early in the run."""

    paid = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.paid += 1
        return obs, 1e6 if self.paid == 700 else reward, *rest


class TinyObservations(Pick):
    """Metres, where the differences are microns."""

    def observe(self):
        return self.values * np.float32(1e-6)


class Shifted(Pick):
    """A sensor whose zero moves by 1,000 in mid-run."""

    seen = 0

    def observe(self):
        self.seen += 1
        return self.values + np.float32(1000 * (self.seen > 900))


ALL = [OneWildObservation, OneWildReward, TinyObservations, Shifted]
