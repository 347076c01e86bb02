"""Chart a page's traces over time: travel times, remaining agents, and the flow at each exit."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jostle.tools.reports import charts
from jostle.tools.reports.cases import Case
from jostle.tools.reports.charts import COLOURS, ChartImage
from jostle.tools.reports.time_axis import TimeAxis
from jostle.worlds.arrays import Floats, Ints
from jostle.worlds.common.display_labels import format_count, to_plural

MAX_EPISODE_LINES = 100
MAX_POINTS = 300
TRAVEL_TIME_BIN_COUNT = 30
FLOW_BIN_COUNT = 16


class _LifeTicks:
    """The first tick, last tick and exit of each life in one case."""

    def __init__(self, case: Case) -> None:
        lives = case.content.lives
        self.case = case
        self.episodes = case.content.episodes
        self.first_ticks = np.array([life.first_tick for life in lives])
        self.last_ticks: Ints = case.content.samples.latest["tick"]
        self.arrived = np.array([life.outcome == "arrived" for life in lives])
        self.exits = np.array([str(life.info.get("exit", "")) for life in lives])


def render_trace_charts(cases: Sequence[Case]) -> list[list[ChartImage]]:
    """Render the charts in the world's `exhibits` for which `cases` have data, on shared scales.

    Returns:
        For each exhibit, one chart of all cases, or one for each.
    """
    lives = list(map(_LifeTicks, cases))
    time_axis = TimeAxis(cases)
    legend = {case.name: case.colour for case in cases} if len(cases) > 1 else {}
    images = []
    for name in cases[0].content.labels.exhibits:
        if name == "exits":
            images.append(_render_exit_flows(lives, time_axis))
        elif name == "remaining":
            image = charts.render_chart(_draw_remaining_agents, lives, time_axis)
            images.append([image._replace(legend=legend)])
        elif name == "travel_times" and any(case_lives.arrived.any() for case_lives in lives):
            image = charts.render_chart(_draw_travel_times, lives, time_axis)
            images.append([image._replace(legend=legend)])
    return images


def _draw_travel_times(axes: Axes, all_lives: list[_LifeTicks], time_axis: TimeAxis) -> str:
    agent = all_lives[0].case.content.labels.agent
    durations = [(lives.last_ticks - lives.first_ticks)[lives.arrived] for lives in all_lives]
    pooled = np.concatenate(durations)
    bin_ticks = math.ceil((np.ptp(pooled) + 1) / TRAVEL_TIME_BIN_COUNT)
    edges = np.arange(pooled.min() - 0.5, pooled.max() + bin_ticks, bin_ticks)
    for lives, case_durations in zip(all_lives, durations, strict=True):
        axes.stairs(
            np.histogram(case_durations, edges)[0] / len(lives.episodes),
            edges * time_axis.tick_duration,
            color=lives.case.colour,
            fill=len(all_lives) == 1,
            lw=1.5 * (len(all_lives) > 1),
        )
    axes.set(title="Travel times", xlabel=to_plural(time_axis.unit))
    axes.set_ylabel(f"{to_plural(agent)} in an episode")
    *other_counts, last_count = map(len, durations)
    counts = [*(f"{count:,}" for count in other_counts), format_count(last_count, agent)]
    return f"Of the {' and '.join(counts)} that arrived"


def _draw_remaining_agents(axes: Axes, all_lives: list[_LifeTicks], time_axis: TimeAxis) -> str:
    for lives in all_lives:
        episodes = lives.episodes[:MAX_EPISODE_LINES]
        for episode in episodes:
            ticks = np.unique(np.linspace(0, episode.last_tick, MAX_POINTS).round())
            members = np.array(episode.lives)
            arrival_ticks = lives.last_ticks[members[lives.arrived[members]]]
            spawned_counts = np.searchsorted(np.sort(lives.first_ticks[members]), ticks, "right")
            axes.step(
                time_axis.to_times(lives.case, ticks),
                spawned_counts - np.searchsorted(np.sort(arrival_ticks), ticks, "right"),
                where="post",
                color=lives.case.colour,
                lw=1.4,
                alpha=max(len(episodes) ** -0.5, 0.25),
            )
    time_axis.configure_axes(axes)
    agents = to_plural(all_lives[0].case.content.labels.agent)
    axes.set(title=f"{agents.capitalize()} left", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    is_capped = any(len(lives.episodes) > MAX_EPISODE_LINES for lives in all_lives)
    return "A line for each episode" + f" of the first {MAX_EPISODE_LINES}" * is_capped


def _render_exit_flows(all_lives: list[_LifeTicks], time_axis: TimeAxis) -> list[ChartImage]:
    """Render a chart for each case, in which an exit has the same colour."""
    counts = Counter(name for lives in all_lives for name in lives.exits.tolist() if name)
    if not counts:
        return []
    used_count = len(counts)
    # An unused exit keeps its colour reserved, so that closing it does not recolour the others.
    for lives in all_lives:
        counts.update(dict.fromkeys(lives.case.content.geometries[0].labels, 0))
    busiest = sorted(name for name, _ in counts.most_common(len(COLOURS)))
    colours = {name: COLOURS[index] for index, name in enumerate(busiest) if counts[name]}
    last_tick = max(lives.last_ticks[lives.exits != ""].max(initial=1) for lives in all_lives)
    bin_ticks = math.ceil(last_tick / FLOW_BIN_COUNT)
    edges = np.arange(0, last_tick + bin_ticks, bin_ticks)

    def compute_flow(lives: _LifeTicks, name: str) -> Floats:
        # Shift by half a tick, so that a bin includes its right edge and excludes its left.
        exit_counts, _ = np.histogram(lives.last_ticks[lives.exits == name] - 0.5, edges)
        flow: Floats = exit_counts / (bin_ticks * time_axis.tick_duration * len(lives.episodes))
        return flow

    flows = [{name: compute_flow(lives, name) for name in colours} for lives in all_lives]
    max_flow = max(flow.max() for by_exit in flows for flow in by_exit.values()) or 1

    def draw_flows(axes: Axes, lives: _LifeTicks, flow_by_exit: dict[str, Floats]) -> str:
        for name, flow in flow_by_exit.items():
            axes.stairs(flow, time_axis.to_times(lives.case, edges), color=colours[name], lw=1.5)
        time_axis.configure_axes(axes)
        agents = to_plural(lives.case.content.labels.agent)
        axes.set(title="Flow at each exit", ylim=(0, 1.05 * max_flow))
        axes.set_ylabel(f"{agents} a {time_axis.unit}")
        episode_count = len(lives.episodes)
        return (
            f"{lives.case.name}: " * (len(all_lives) > 1)
            + (f"Mean of {episode_count:,} episodes" if episode_count > 1 else "In the episode")
            + f", at the {len(colours)} busiest of {used_count}" * (len(colours) < used_count)
        )

    return [
        charts.render_chart(draw_flows, lives, flow_by_exit)._replace(legend=colours)
        for lives, flow_by_exit in zip(all_lives, flows, strict=True)
    ]
