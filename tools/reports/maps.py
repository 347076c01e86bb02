"""Draw a top-down map of an episode, for custom figures."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jostle.tools.rendering.palette import assign_outcome_colours, to_css
from jostle.tools.reports.footage import Footage


def draw_trails(axes: Axes, episode: Footage) -> str:
    """Draw each life's trajectory over the scenery, coloured by outcome, with failures on top.

    Returns:
        A caption for the figure.
    """
    axes.imshow(episode.background, extent=episode.extent)
    axes.set_axis_off()
    axes.autoscale(False)
    trails = episode.trails
    if episode.labels.unit == "cell":  # jitter, or paths through the same cells would coincide
        offsets = np.random.default_rng(0).uniform(-0.3, 0.3, (len(trails), 2))
        trails = [trail + offset for trail, offset in zip(trails, offsets, strict=True)]
    colours = assign_outcome_colours(episode.outcomes, episode.labels.incidents)
    for outcome, colour in colours.items():
        matching = [
            trail
            for trail, trail_outcome in zip(trails, episode.outcomes, strict=True)
            if trail_outcome == outcome
        ]
        alpha = 0.4 if outcome == "arrived" else 0.7
        lines = LineCollection(matching, colors=to_css(colour), linewidths=0.7, alpha=alpha)
        axes.add_collection(lines, autolim=False)
    return "Trails, by how each life ended"
