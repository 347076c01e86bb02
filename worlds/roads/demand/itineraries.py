"""Turn the routes and waypoints that files give into complete routes that a car can drive."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from jostle.worlds.roads.demand.routing import Route, RouteQuery, Router


class Itinerary(NamedTuple):
    """What a file says about a vehicle's route: either all its `edges`, or some `waypoints`."""

    vehicle_class_mask: int
    max_speed: float
    edges: Route = ()
    waypoints: tuple[Route, ...] = ()  # the first and last may offer several edges to choose from
    loops: tuple[int, ...] = ()  # the indices of waypoints that lie behind the previous one


class PlannedRoute(NamedTuple):
    """The result for one itinerary. If there is no route, `edges` is empty."""

    edges: Route
    change: str = ""  # "detoured" or "shortened" to avoid a U-turn, or "repaired"
    problem: str = ""  # why there is no route, such as "no way from edge 'a' to 'b'"


def build_routes(
    router: Router, itineraries: Iterable[Itinerary], repairs_gaps: bool
) -> dict[Itinerary, PlannedRoute]:
    """Route each distinct itinerary, with one batch of searches.

    A U-turn that is too tight is replaced by a detour. If there is none, the route is cut to its
    longest drivable part.

    Args:
        repairs_gaps: Whether to join the edges of a given route that are not connected.
    """
    queries_by_itinerary = {
        itinerary: list(_iter_queries(router, itinerary))
        for itinerary in dict.fromkeys(itineraries)
    }
    queries = list(dict.fromkeys(q for part in queries_by_itinerary.values() for q in part))
    routes = dict(zip(queries, router.find_routes(queries) if queries else (), strict=True))
    planned_routes = {}
    for itinerary, itinerary_queries in queries_by_itinerary.items():
        parts = [(query, routes[query]) for query in itinerary_queries]
        if itinerary.edges:
            planned = _patch_given_route(router, itinerary, parts, repairs_gaps)
        else:
            planned = _join_parts(router, parts)
        planned_routes[itinerary] = _trim_at_tight_turns(router, itinerary, planned)
    return planned_routes


def _iter_queries(router: Router, itinerary: Itinerary) -> Iterator[RouteQuery]:
    """Yield a query for each pair of waypoints, or for each turn that a car cannot make."""
    mask, max_speed, edges, waypoints, loops = itinerary
    for index in router.find_tight_turns(edges, mask):
        yield RouteQuery(edges[index - 1 : index], edges[index : index + 1], mask, max_speed, True)
    for index, (starts, goals) in enumerate(pairwise(waypoints), 1):
        yield RouteQuery(starts, goals, mask, max_speed, index in loops)


def _join_parts(router: Router, parts: list[tuple[RouteQuery, Route | None]]) -> PlannedRoute:
    edges: Route = ()
    for query, part in parts:
        if part is None and query.must_leave:  # as in SUMO, a loop that is impossible is left out
            part = query.starts
        if part is None:
            return _describe_gap(router, query)
        edges += part[bool(edges) :]
    return PlannedRoute(edges)


def _patch_given_route(
    router: Router,
    itinerary: Itinerary,
    parts: list[tuple[RouteQuery, Route | None]],
    repairs_gaps: bool,
) -> PlannedRoute:
    """Replace each turn of a given route that has a query in `parts` by that query's route."""
    edges = itinerary.edges
    if not router.get_allowed_lanes(edges[0], itinerary.vehicle_class_mask):
        return PlannedRoute((), problem=f"no lane on edge {router.network.edges[edges[0]].name!r}")
    if not parts:
        return PlannedRoute(edges)
    _, connected_turns = router.get_turns(itinerary.vehicle_class_mask)
    detours = {}
    for query, part in parts:
        turn = query.starts + query.goals
        if part is None or not (repairs_gaps or turn in connected_turns):
            return _describe_gap(router, query)
        detours[turn] = part
    patched = [edge for turn in pairwise(edges) for edge in detours.get(turn, turn)[1:]]
    change = "detoured" if connected_turns.issuperset(detours) else "repaired"
    return PlannedRoute((edges[0], *patched), change)


def _describe_gap(router: Router, query: RouteQuery) -> PlannedRoute:
    names = [
        " or ".join(repr(router.network.edges[edge].name) for edge in edges[:3]) or "none"
        for edges in (query.starts, query.goals)
    ]
    return PlannedRoute((), problem=f"no way from edge {names[0]} to {names[1]}")


def _trim_at_tight_turns(
    router: Router, itinerary: Itinerary, planned: PlannedRoute
) -> PlannedRoute:
    """Return `planned`, or its longest part if it still has a turn that no car can make."""
    edges = planned.edges
    if not (cuts := router.find_tight_turns(edges, itinerary.vehicle_class_mask)):
        return planned
    pieces = [edges[first:end] for first, end in pairwise([0, *cuts, len(edges)])]
    longest = max(pieces, key=lambda piece: sum(map(router.network.get_edge_length_m, piece)))
    return PlannedRoute(longest, "shortened")
