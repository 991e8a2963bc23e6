"""The distribution of returns that a C51 policy (Bellemare et al. 2017) predicts for each action."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PANELS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class ReturnDistribution:
    """The distribution of the discounted return after each action, in the environment's reward units.

    The actions are in order from the lowest up.
    """

    atoms: np.ndarray  # [K], the possible returns
    probabilities: np.ndarray  # [A, K]; all 0 for an illegal action
    actions: np.ndarray  # [A], or [A, P] for joint actions, as the environment takes them
    mask: np.ndarray  # [A] bool

    @property
    def means(self) -> np.ndarray:
        """Each action's mean return [A], which is NaN if it is illegal."""
        return np.where(self.mask, self.probabilities @ self.atoms, np.nan)

    def plot(self) -> "Figure":
        """A figure with a histogram for each legal action, best first; or a heat map, for more than 16."""
        from jaxrl_masked.system.figures import DisplayableFigure  # slow to import

        means, spacing = self.means, self.atoms[1] - self.atoms[0]
        order = np.argsort(-means)[: self.mask.sum()]
        figure = DisplayableFigure(figsize=(7, 1 + min(len(order), _MAX_PANELS) * 0.8), layout="constrained")
        if len(order) > _MAX_PANELS:
            axes = figure.subplots()
            extent = (self.atoms[0] - spacing / 2, self.atoms[-1] + spacing / 2, len(order) - 0.5, -0.5)
            heat_map = self.probabilities[order]
            image = axes.imshow(heat_map, aspect="auto", extent=extent, interpolation="nearest")
            labelled = np.arange(0, len(order), -(-len(order) // 64))
            axes.set_yticks(labelled, [str(action) for action in self.actions[order][labelled]])
            axes.set_ylabel("action")
            figure.colorbar(image, label="probability")
        else:
            panels = figure.subplots(len(order), sharex=True, squeeze=False)[:, 0]
            for axes, i in zip(panels, order, strict=True):
                axes.bar(self.atoms, self.probabilities[i], width=0.9 * spacing)
                axes.axvline(means[i], color="C1")
                label = f"action {self.actions[i]}\nmean {means[i]:.3g}"
                axes.set_ylabel(label, rotation=0, ha="right", va="center")
        axes.set_xlabel("discounted return")
        return figure
