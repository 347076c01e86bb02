"""Reproduce an earlier revision of a world's dynamics, so that its traces can be verified."""

from jostle.worlds.common.validation import SettingsLayer, merge_settings
from jostle.worlds.driving.scenario import parse_scenario
from jostle.worlds.metadrive.world import MetaDriveOptions
from jostle.worlds.protocol import WorldSetup
from jostle.worlds.traffic.options import parse_scenarios


def get_legacy_options(setup: WorldSetup, revision: int) -> SettingsLayer:
    """Return the option overrides with which `setup` may reproduce the dynamics of `revision`.

    Revision 2 of the driving worlds repairs some maps by default, and an option restores the stock
    map. No other change can be undone, so the caller must check the revision that results.
    """
    if revision != 1:
        return {}
    match setup.name.partition(":")[0]:
        case "metadrive":
            return parse_scenario(setup, MetaDriveOptions).stock_map_options
        case "traffic":
            scenarios, _ = parse_scenarios(setup)
            return merge_settings(*(scenario.stock_map_options for scenario in scenarios))
    return {}
