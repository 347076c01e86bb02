"""Arrange the phases of a `tlLogic` of type `NEMA` in rings and barriers."""

from jostle.worlds.roads.network.signal_programs import RingSlot, SignalPhase, SignalProgram
from jostle.worlds.roads.sumo.xml_reader import Element

NEMA_PARAMETERS = (
    *("ring1", "ring2", "barrierPhases", "barrier2Phases", "coordinatePhases", "minRecall"),
    *("maxRecall", "coordinate-mode", "total-cycle-length", "fixForceOff", "controllerType"),
    *("whetherOutputState", "ignore-errors"),
)


def arrange_rings(program: SignalProgram, logic: Element, parameters: Element) -> SignalProgram:
    """Return `program` with its phases in ring order, each with a `RingSlot`.

    Args:
        program: The phases in the file's order.
        logic: The `tlLogic` element.
        parameters: An element whose attributes are the `<param>` children of `logic`.

    Raises:
        InputError: If a ring or a barrier is missing, or names an unknown phase.
    """
    elements = logic.find_children("phase")
    definitions = {
        element.get_string("name").strip(): (phase, element)
        for phase, element in zip(program.phases, elements, strict=True)
    }
    is_coordinated = parameters.get_flag("coordinate-mode")
    recalls = _split_names(parameters.get("minRecall", "1,2,3,4,5,6,7,8"))
    max_recalls = _split_names(parameters.get("maxRecall"))
    rings = []
    for ring in range(2):
        names, main_count = _read_ring(parameters, ring)
        phases = []
        for index, name in enumerate(names):
            if name not in definitions:
                raise logic.make_error(f"has no phase named {name!r}, which ring{ring + 1} lists")
            phase, element = definitions[name]
            holds_cycle = is_coordinated and index == main_count - 1
            slot = RingSlot(
                ring=ring,
                side=int(index >= main_count),
                extension_s=element.get_time("vehext", 2.0),
                yellow_s=element.get_time("yellow", 3.0),
                red_s=element.get_time("red", 2.0),
                has_recall=holds_cycle or name in recalls + max_recalls,
                has_max_recall=name in max_recalls,
                is_coordinated=holds_cycle,
            )
            phases.append(phase._replace(slot=slot))
        rings.append(phases)
    if is_coordinated:
        rings = _set_force_offs(rings, parameters.get("controllerType", "TS2"))
        program = program._replace(
            cycle_s=parameters.get_time("total-cycle-length", 60.0, 1.0),
            has_fixed_force_off=parameters.get_flag("fixForceOff"),
        )
    phases = [*rings[0], *rings[1]]
    successors = [
        *range(1, len(rings[0])),
        0,
        *range(len(rings[0]) + 1, len(phases)),
        len(rings[0]),
    ]
    return program._replace(
        phases=[
            phase._replace(next_phase=successor)
            for phase, successor in zip(phases, successors, strict=True)
        ]
    )


def _split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _read_ring(parameters: Element, ring: int) -> tuple[list[str], int]:
    """Return a ring's phase names, main street first, and how many the main street has."""
    names = [name for name in _split_names(parameters.get_string(f"ring{ring + 1}")) if name != "0"]
    main_key = "barrier2Phases" if "barrier2Phases" in parameters else "coordinatePhases"
    last_names = []
    for key in (main_key, "barrierPhases"):
        pair = _split_names(parameters.get_string(key))
        if len(pair) != 2 or pair[ring] not in names:
            raise parameters.make_error(f"needs one phase of each ring in its parameter {key}")
        last_names.append(pair[ring])
    if last_names[0] == last_names[1]:
        raise parameters.make_error(f"has phase {last_names[0]} at both barriers")
    start = names.index(last_names[1]) + 1
    names = names[start:] + names[:start]
    return names, names.index(last_names[0]) + 1


def _set_force_offs(rings: list[list[SignalPhase]], controller: str) -> list[list[SignalPhase]]:
    """Set each phase's force-off, from the splits that follow the coordinated phases.

    Time 0 of the cycle is the first start of a coordinated green. In a `Type170` controller it is
    the first end of one.
    """
    coordinated = [next(phase for phase in ring if phase.slot.is_coordinated) for ring in rings]
    if controller.replace(" ", "").lower() == "type170":
        barrier_s = max(phase.slot.yellow_s + phase.slot.red_s for phase in coordinated)
    else:
        barrier_s = max(phase.split_s for phase in coordinated)
    timed_rings = []
    for ring, last_main_phase in zip(rings, coordinated, strict=True):
        main_phases = ring[: ring.index(last_main_phase) + 1]
        start_s = barrier_s - sum(phase.split_s for phase in main_phases)
        timed_rings.append(phases := list[SignalPhase]())
        for phase in ring:
            slot = phase.slot._replace(force_off_s=start_s + phase.max_duration_s)
            phases.append(phase._replace(slot=slot))
            start_s += phase.split_s
    return timed_rings
