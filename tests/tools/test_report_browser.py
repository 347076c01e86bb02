"""Test the report's page in headless Chromium and Firefox, opened as a file."""

import base64
import csv
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import scripted_world
from browser import BROWSERS, open_tab
from PIL import Image, ImageColor
from run_fixtures import make_run, make_sweep
from scripted_world import UNSAFE_TEXT, rewrite_trace

from jostle.tools import Simulation, evaluate, report
from jostle.tools.benchmarks.network_fixtures import build_arterial, write_scenario
from jostle.tools.rendering import palette
from jostle.tools.reports.charts import COLOURS

pytestmark = pytest.mark.slow

MIN_COLOUR_DISTANCE = 10  # in CIELAB, where about 2 is just noticeable
LONG_NAME = "of the northern harbour company, number"
HOUSE = """
storeys = [
    {name = "hall", plan = [[0, 0], [6, 0], [6, 4], [0, 4]]},
    {name = "loft", plan = [[0, 0], [4, 0], [4, 4], [0, 4]]},
]
exits = [{at = [[0, 1], [0, 2]]}, {at = [[0, 1], [0, 2]], storey = "loft", name = "hatch"}]
groups = [{people = 12, storey = "hall"}, {people = 2, storey = "loft"}]
"""


@pytest.fixture(scope="module", params=BROWSERS)
def tab(request, tmp_path_factory):
    with open_tab(request.param, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def trace_page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ferries")
    trace, scores = scripted_world.record_trace(directory / "trace.jsonl")
    report(trace, directory / "page.html")
    return SimpleNamespace(path=directory / "page.html", scores=scores, trace=trace)


def make_page(directory, population, world, **arguments):
    """Evaluate `population` in `world`, and write a report of the trace in `directory`."""
    scores = evaluate(population, world, trace=directory / "trace.jsonl", **arguments)
    report(directory / "trace.jsonl", directory / "page.html")
    return SimpleNamespace(path=directory / "page.html", scores=scores)


@pytest.fixture(scope="module")
def lcf_page(tmp_path_factory):
    arguments = {"agents": 2, "episodes": 1, "config": {"lcf_deg": -45}}
    directory = tmp_path_factory.mktemp("lcf")
    return make_page(directory, "intersection", "traffic:intersection", **arguments)


@pytest.fixture(scope="module")
def room_page(tmp_path_factory):
    ledgers = []
    arguments = {"agents": 12, "config": {"world": {"size": [9, 5]}}, "watch": ledgers.append}
    page = make_page(tmp_path_factory.mktemp("room"), "evacuation", "grid:room", **arguments)
    page.start_cells = set(map(tuple, ledgers[0].position[ledgers[0].tick == 0].tolist()))
    return page


@pytest.fixture(scope="module")
def house_page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("house")
    (directory / "house.toml").write_text(HOUSE)
    world = f"building:{directory / 'house.toml'}"
    return make_page(
        directory, "walkers", world, episodes=1, config={"world": {"closed": ["hatch"]}}
    )


def slow_down_ferries(events):
    """Make another case, in which ferries go at half speed, and ferry 0 is stuck from tick 40."""
    events[0]["inputs"]["Tide"] = "flood"
    events[0]["world"]["options"]["chart"] = {"content": "x" * 1000}
    events[-1]["success_rate"] = 1 / 3
    for event in events:
        if event["event"] == "step":
            for life, pose in zip(event["lives"], event["poses"], strict=True):
                pose[0] = min(pose[0] / 2, 20) if life == 0 else pose[0] / 2
            event["speeds"] = [life + 0.5 for life in event["lives"]]
        elif event["event"] == "world":
            event["scenery"]["labels"] = {f"{LONG_NAME} {n}": [20 + n, 5] for n in range(3)}
        elif event["event"] == "series" and "Queue" in event["values"]:
            event["values"]["Queue"]["lock"] *= 10
        elif event["event"] == "facts" and "name" in event["facts"]:
            event["facts"]["name"] = f"{LONG_NAME} {event['replica']}"
        elif event["event"] == "end" and event["life"] == 0:
            yield event | {"outcome": "stalled"}
            event = {"event": "incident", "replica": event["replica"], "tick": event["tick"]}
            event |= {"what": "stalled", "lives": [0], "elapsed_ticks": 20}
            event |= {"cause": "held by a boom", "cause_position": [90, 5]}
        if event.get("what") != "hoot":
            yield event


@pytest.fixture(scope="module")
def comparison_page(trace_page):
    directory = trace_page.path.parent
    slow_trace = rewrite_trace(trace_page.trace, directory / "slow.jsonl", slow_down_ferries)
    report([trace_page.trace, slow_trace], directory / "both.html")
    return SimpleNamespace(path=directory / "both.html")


@pytest.fixture
def local_url():
    """The address of a server that this test starts, and that refuses every request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/image.png"
        server.shutdown()


@pytest.fixture(scope="module")
def sweep_page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    runs = [make_run(directory / "<script>", algo="ippo"), make_sweep(directory / "sweep")]
    report(runs, directory / "page.html")
    return SimpleNamespace(path=directory / "page.html", sweep=directory / "sweep")


@pytest.fixture
def open_report(tab):
    def open_page(page, width=1280):
        tab.resize_viewport(width, 900)
        tab.open_page(page.path)
        tab.wait_for_player()

    yield open_page
    assert tab.get_errors() == []


def get_text(tab, selector):
    return tab.evaluate_script(f"document.querySelector({selector!r}).textContent")


def get_texts(tab, selector):
    return tab.evaluate_script(
        f"[...document.querySelectorAll({selector!r})].map(element => element.textContent)"
    )


def select_option(tab, control, label):
    tab.evaluate_script(f"""{{
        const control = document.getElementById("{control}");
        control.dispatchEvent(new Event("pointerdown"));
        control.selectedIndex = [...control.options].findIndex(o => o.text.startsWith({label!r}));
        control.dispatchEvent(new Event("change"));
    }}""")
    tab.wait_until("true")


def get_colour_at(tab, x, y, canvas="foreground"):
    """Return the canvas's colour at a world point, or None if it is transparent."""
    tab.wait_until("true")
    *colour, alpha = (
        tab.evaluate_script(f"""[...document.getElementById("{canvas}").getContext("2d")
        .getImageData(...player.camera.toScreen({x}, {y}), 1, 1).data]""")
    )
    return tuple(colour) if alpha else None


def get_legend(tab, name):
    entries = tab.evaluate_script(f"""[...document.querySelectorAll("#{name} .swatch")].map(entry =>
        [entry.textContent, getComputedStyle(entry, "::before").backgroundColor])""")
    return {label: ImageColor.getrgb(colour) for label, colour in entries}


def get_rows(tab, selector):
    """Return the words of each cell of each table row under `selector`, by the row's heading."""
    rows = tab.evaluate_script(f"""[...document.querySelectorAll("{selector} tbody tr")]
        .map(row => [...row.cells].map(cell => cell.textContent))""")
    return {row[0].strip(): [" ".join(cell.split()) for cell in row[1:]] for row in rows}


def get_chart_texts(tab, title):
    """Return the texts in each chart that has `title`, such as its tick labels."""
    urls = tab.evaluate_script(f"[...document.querySelectorAll('[alt={title}]')].map(x => x.src)")
    charts = (base64.b64decode(url.partition(",")[2]).decode() for url in urls)
    return [re.findall(r">([^<>]+)</text>", chart) for chart in charts]


def open_second_case(tab):
    tab.click_element("#cases button:last-child")
    tab.wait_until("player.episode.caseIndex === 1")


def test_the_page_makes_no_requests_and_loads_every_image(
    tab, open_report, sweep_page, tmp_path, local_url
):
    (page_with_request := tmp_path / "needy.html").write_text(f"<img src={local_url}>")
    tab.open_page(page_with_request)
    assert local_url in tab.get_requests()  # so a request would be seen
    open_report(sweep_page)
    assert tab.get_requests() == []
    widths = tab.evaluate_script("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 4
    assert all(widths)


def test_user_text_is_escaped(tab, open_report, sweep_page, trace_page):
    open_report(sweep_page)
    assert get_text(tab, "h1") == "<script>, sweep"
    assert f"Scores of {UNSAFE_TEXT}" in get_texts(tab, "h2")
    assert f"0,0.5: {UNSAFE_TEXT}" in get_texts(tab, "li")  # the job that failed
    assert not tab.evaluate_script("window.hacked")
    open_report(trace_page)
    tab.click_element("#incident-2")
    tab.wait_until("player.incident")
    assert get_text(tab, "#banner") == f"Grounding: ferry {UNSAFE_TEXT}, at 57,615.0 s"
    assert tab.evaluate_script("[window.hacked ?? 0, document.scripts.length]") == [0, 2]


def test_a_traces_scores_are_those_of_its_evaluation(tab, open_report, trace_page):
    open_report(trace_page)
    assert get_text(tab, ".lead").startswith("Of 9 ferries in 3 episodes, 6 arrived.")
    displayed = tab.evaluate_script("""Object.fromEntries(
        [...document.querySelectorAll("#scores dd")]
        .map(cell => [cell.dataset.key, cell.firstElementChild.textContent]))""")
    numbers = {
        key: value for key, value in trace_page.scores.items() if type(value) in (int, float)
    }
    assert len(numbers) > 8
    for key, value in numbers.items():
        scale = 100 if displayed[key].endswith("%") else 1
        assert float(displayed[key].rstrip("%")) == pytest.approx(scale * value, rel=1e-3), key


def test_a_sweeps_scores_are_those_of_its_table(tab, open_report, sweep_page):
    with (sweep_page.sweep / "results.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["status"] == "done"]
    open_report(sweep_page)
    cells = get_texts(tab, "#sweeps tr:not(.group) [data-key=success_rate]")
    for fraction, cell in zip((0.5, 0, 0.25), cells, strict=True):
        seeds = [
            float(row["scores.success_rate"])
            for row in rows
            if float(row["eval.share"]) == fraction
        ]
        assert cell.split()[0] == f"{np.mean(seeds):.1%}"
        assert f"seeds: {min(seeds):.1%} to {max(seeds):.1%}" in cell
    assert "scores/default.json" in get_text(tab, "#scores")  # as scored, and not as trained


def test_one_click_plays_up_to_an_incident_of_the_last_episode(tab, open_report, trace_page):
    open_report(trace_page)
    initial_scale = tab.evaluate_script("player.camera.scale")
    tab.click_element("#incident-6")
    tab.wait_until("player.stopAt")
    grounding_tick = scripted_world.GROUNDING_TICK + 2
    assert tab.evaluate_script("player.episode.index") == 2
    assert grounding_tick - 10 <= tab.evaluate_script("player.tick") < grounding_tick
    assert tab.evaluate_script("player.camera.scale") > 1.5 * initial_scale
    tab.evaluate_script("player.playbackRate = 30")
    tab.wait_until("player.stopAt === null")
    position = scripted_world.SPEED * grounding_tick, 15
    assert tab.evaluate_script("[player.camera.x, player.camera.y]") == pytest.approx(
        position, abs=0.05
    )
    assert get_colour_at(tab, *position) == get_legend(tab, "player-legend")["grounding"]
    assert tab.evaluate_script("player.camera.scale") > 5  # or the ring would be too thin to find
    radius = np.hypot(6, 3) / 2 + 4 / tab.evaluate_script("player.camera.scale")
    assert get_colour_at(tab, position[0] + radius, position[1]) is not None


def test_the_keyboard_alone_plays_any_incident(tab, open_report, trace_page):
    open_report(trace_page)
    for _ in range(10):
        if tab.evaluate_script("document.activeElement.id") != "incidents":
            tab.press_key("Tab")
    for key, number in ("End", 6), ("ArrowUp", 5), ("p", 4), ("Home", 1), ("n", 2):
        tab.press_key(key)
        tab.wait_until(f"player.incident?.number === {number}")
        assert tab.evaluate_script("[player.episode.index, player.stopAt > player.tick]") == [
            (number - 1) // 2,
            True,
        ]


def test_a_click_on_an_agent_shows_what_it_did(tab, open_report, trace_page):
    open_report(trace_page)
    tab.evaluate_script("player.seek(12); player.selectAt(player.camera.toScreen(36, 25))")
    tab.wait_until("true")
    assert get_texts(tab, "#strips figcaption") == ["Speed, m/s6", "Rudder0.25", "Reward0.12"]
    assert "exit south" in get_text(tab, "#agent-summary")


def test_maps_and_signals_have_the_colours_of_their_legends(tab, open_report, trace_page):
    open_report(trace_page)
    for tick, state in (scripted_world.STOP_TICK - 1, "go"), (scripted_world.STOP_TICK, "stop"):
        tab.evaluate_script(f"player.seek({tick}); player.showBox([180, 0, 200, 10])")
        assert get_colour_at(tab, 190, 5) == get_legend(tab, "player-legend")[f"signal: {state}"]
    tab.click_element("#views button:nth-child(2)")
    assert tab.evaluate_script("player.camera.x") == 25
    select_option(tab, "layer", "speed")
    legend = get_legend(tab, "layer-legend")
    [fastest] = (colour for label, colour in legend.items() if label.endswith("+"))
    assert (
        get_colour_at(tab, 30, 25, "background")
        == fastest
        != get_colour_at(tab, 30, 5, "background")
    )


def test_a_negative_lcf_has_its_own_colour(tab, open_report, lcf_page):
    open_report(lcf_page)
    settings = get_rows(tab, "#inputs")
    assert (settings["lcf_deg"], "world.aids" in settings) == (["-45"], False)
    select_option(tab, "agent-choice", "Car 0")
    tab.evaluate_script("player.setFollowing(true)")
    select_option(tab, "colour-by", "LCF")
    position = tab.evaluate_script("[player.camera.x, player.camera.y]")
    assert get_legend(tab, "player-legend") == {"below −30°": get_colour_at(tab, *position)}
    assert get_texts(tab, "#strips b")[-1] == "-45°"


def test_a_room_is_drawn_as_traced_and_ends_empty(tab, open_report, room_page):
    open_report(room_page)
    scores = room_page.scores
    assert float(get_text(tab, "[data-key=ticks] b")) == scores["ticks"]
    assert f"The room emptied in {scores['ticks']:.0f} ticks" in get_text(tab, ".lead")
    drawn = {(x, y) for x in range(1, 10) for y in range(1, 6) if get_colour_at(tab, x, y)}
    assert drawn == room_page.start_cells
    tab.evaluate_script("player.seek(Infinity)")
    tab.wait_until("true")
    assert get_text(tab, "#clock") == f"tick {scores['ticks']:.0f} · 0 under way"


def test_a_buildings_page_has_its_storeys_its_exits_and_the_trapped(tab, open_report, house_page):
    open_report(house_page)
    scores = house_page.scores
    assert "There were 2 trapped walkers." in get_text(tab, ".lead")
    assert get_texts(tab, "#views button") == ["hall", "loft"]
    assert float(get_text(tab, "[data-key=flow_per_s]")) == scores["exits"][0]["flow_per_s"]
    titles = tab.evaluate_script("[...document.images].map(image => image.alt)")
    assert titles == ["Walkers left", "Flow at each exit"]
    assert "Walkers per m²" in get_text(tab, "[data-layer=density]")
    tab.evaluate_script("player.seek(Infinity)")
    tab.wait_until("true")
    assert get_text(tab, "#clock").endswith(" · 0 under way · 2 trapped walkers")
    positions = tab.evaluate_script("player.episode.getSprites(player.tick).map(s => [s.x, s.y])")
    trapped_colour = get_legend(tab, "player-legend")["trapped walker"]
    assert [get_colour_at(tab, *position) for position in positions] == [trapped_colour] * 2


def test_an_area_is_drawn_closed_from_its_closing_time(tab, open_report, trace_page):
    open_report(trace_page)
    closed_colour = get_legend(tab, "player-legend")["closed"]
    for offset, expected in (-1, None), (0, closed_colour):
        tab.evaluate_script(f"player.seek({scripted_world.CLOSING_TICK + offset})")
        assert get_colour_at(tab, 168, 12) == expected
    assert get_text(tab, "#clock").startswith("57,612.5 s")
    assert "lock (closed)" in tab.evaluate_script("player.labelLayout.boxes.map(box => box.text)")


def test_choosing_an_episode_filters_its_incidents(tab, open_report, trace_page):
    open_report(trace_page)
    select_option(tab, "episode-choice", "Episode 1")
    tab.wait_until("document.getElementById('episode-only').checked")
    assert get_texts(tab, "#incidents small") == [
        "Episode 1 · 57,610.0 s",
        "Episode 1 · 57,615.5 s",
    ]
    assert "1 grounding" in get_texts(tab, "#kinds button")
    tab.click_element("#episode-only")
    assert len(get_texts(tab, "#incidents small")) == 6


def test_an_incident_keeps_the_playback_rate_and_space_pauses_it(tab, open_report, trace_page):
    open_report(trace_page)
    select_option(tab, "playback-rate", "0.25")
    tab.click_element("#incident-2")
    tab.wait_until("player.stopAt")
    tab.evaluate_script("player.tick = 25")
    tab.press_key(" ")
    rate, stop_tick, tick = tab.evaluate_script("[player.playbackRate, player.stopAt, player.tick]")
    assert (rate, stop_tick) == (0.25, None)
    assert tick >= 25


def test_printing_draws_the_maps_that_were_never_in_view(tab, open_report, trace_page):
    count_colours = """[...document.querySelectorAll("#maps canvas")].map(canvas =>
        new Set(canvas.getContext("2d").getImageData(0, 0, 300, 150).data).size)"""
    open_report(trace_page)
    assert tab.evaluate_script(count_colours) == [1] * 4
    assert tab.print_page().startswith(b"%PDF")
    assert min(tab.evaluate_script(count_colours)) > 3


def test_a_comparison_states_differences_in_inputs_and_scores(tab, open_report, comparison_page):
    open_report(comparison_page)
    differences = get_rows(tab, "#differences")
    assert list(differences) == ["Tide", "world.chart.content"]
    assert differences["Tide"] == ["ebb", "flood"]
    assert get_rows(tab, "#inputs")["Ferries"] == ["3"]
    first, second = get_rows(tab, "#comparison")["Success"]
    assert first.startswith("66.7%")
    assert second.startswith("33.3% −33.3 points")


def test_compared_traces_share_scales_and_colours(tab, open_report, comparison_page):
    open_report(comparison_page)
    first_legend, second_legend = get_texts(tab, "[data-layer=speed] .legend")
    assert first_legend == second_legend
    first_chart, second_chart = get_chart_texts(tab, "Queue")
    assert first_chart == second_chart
    assert {"57,600", "30"} <= set(first_chart)
    select_option(tab, "layer", "speed")
    tab.evaluate_script("player.seek(12)")
    # Ferry 0 of the first case is as fast as ferry 1 of the second, and faster than its ferry 0.
    colour = get_colour_at(tab, 12, 5, "background")
    legend = get_legend(tab, "player-legend")
    open_second_case(tab)
    assert get_colour_at(tab, 12, 15, "background") == colour
    assert get_colour_at(tab, 12, 5, "background") != colour
    assert get_legend(tab, "player-legend") == legend
    assert tab.evaluate_script("player.tick") == 12


def test_a_stuck_agents_replay_starts_before_it_stopped_and_marks_the_cause(
    tab, open_report, comparison_page
):
    open_report(comparison_page)
    open_second_case(tab)
    select_option(tab, "playback-rate", "0.25")
    tab.click_element("#incident-8")
    tab.wait_until("player.stopAt")
    assert 30 <= tab.evaluate_script("player.tick") < 40
    banner = "Stall: ferry 0, held by a boom, from 57,620.0 s to 57,630.0 s"
    assert get_text(tab, "#banner") == banner
    assert get_colour_at(tab, 90, 5) == get_legend(tab, "player-legend")["stall"]
    assert get_texts(tab, "#strips figcaption")[0] == "Speed, m/s0.5"  # as the world reported


def test_long_names_stay_distinct_and_labels_stay_visible(tab, open_report, comparison_page):
    open_report(comparison_page)
    open_second_case(tab)
    groundings = [text for text in get_texts(tab, "#incidents span") if "Grounding" in text]
    assert len(set(groundings)) == scripted_world.EPISODE_COUNT
    assert tab.evaluate_script("""[...document.querySelectorAll("#incidents span")]
        .every(span => span.scrollHeight <= span.clientHeight)""")
    boxes = tab.evaluate_script("player.labelLayout.boxes")
    assert sum(LONG_NAME in box["text"] for box in boxes) == 3
    for box, other in combinations(boxes, 2):
        is_beside = abs(box["x"] - other["x"]) >= box["halfWidth"] + other["halfWidth"]
        assert is_beside or abs(box["y"] - other["y"]) >= 12
    # A ferry that is under a label does not change the label's pixels.
    label = next(box for box in boxes if LONG_NAME in box["text"])
    count_text_pixels = f"""{{
        player.render();
        const {{data}} = document.getElementById("foreground").getContext("2d")
            .getImageData({label["x"]} - 20, {label["y"]} - 4, 40, 8);
        data.filter((value, index) => index % 4 === 0 && value > 200).length;
    }}"""
    uncovered_count = tab.evaluate_script(count_text_pixels)
    tab.evaluate_script("player.episode.lives[0].body = [200, 100]")
    assert tab.evaluate_script(count_text_pixels) >= 0.8 * uncovered_count > 0


def test_controls_match_player_state_after_back_navigation(
    tab, open_report, trace_page, sweep_page
):
    open_report(trace_page)
    select_option(tab, "colour-by", "speed")
    select_option(tab, "episode-choice", "Episode 2")
    tab.evaluate_script("player.seek(40)")
    open_report(sweep_page)
    tab.navigate_back()
    tab.wait_until("window.player?.episode.name && document.title.startsWith('trace')")
    controls, state = tab.evaluate_script("""[
        ["time", "colour-by", "episode-choice"].map(id => document.getElementById(id).value),
        [String(player.tick), player.colourMode.name, player.episode.name],
    ]""")
    assert controls == state


def test_every_score_fits_a_phone_viewport(
    tab, open_report, sweep_page, trace_page, comparison_page
):
    for page in (sweep_page, trace_page, comparison_page):
        open_report(page, 390)
        tab.evaluate_script("document.querySelector('details').open = true")
        edges = tab.evaluate_script("""
            [...document.querySelectorAll("[data-key], select, #viewport, img")]
            .map(element => element.getBoundingClientRect().right)""")
        assert 0 < min(edges) < max(edges) <= 390
        assert tab.evaluate_script("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("tab", BROWSERS[:1], indirect=True)  # Firefox has no such simulation
@pytest.mark.parametrize("vision_deficiency", ["none", "protanopia", "deuteranopia", "tritanopia"])
def test_legend_colours_are_distinguishable(tab, vision_deficiency, tmp_path):
    legends = [
        {*palette.OUTCOMES.values(), *palette.CUSTOM_INCIDENTS},
        *(palette.SEQUENTIAL, palette.LCF_BANDS.values(), palette.SIGNALS.values()),
        map(ImageColor.getrgb, COLOURS),
    ]
    pairs = [pair for legend in legends for pair in combinations(legend, 2)]
    Image.fromarray(np.array(pairs, np.uint8)).save(tmp_path / "pairs.png")
    (tmp_path / "pairs.html").write_text("<body style=margin:0><img src=pairs.png>")
    tab.resize_viewport(1280, 900)
    tab.open_page(tmp_path / "pairs.html")
    tab.call_method("Emulation.setEmulatedVisionDeficiency", type=vision_deficiency)
    screenshot = Image.open(io.BytesIO(tab.capture_screenshot())).crop((0, 0, 2, len(pairs)))
    tab.call_method("Emulation.setEmulatedVisionDeficiency", type="none")
    lightness, *hues = (
        np.asarray(band, float) for band in screenshot.convert("RGB").convert("LAB").split()
    )
    distances = np.linalg.norm(np.diff([lightness / 2.55, *hues])[..., 0], axis=0)
    assert [
        (pair, distance)
        for pair, distance in zip(pairs, distances, strict=True)
        if distance < MIN_COLOUR_DISTANCE
    ] == []


def test_an_approach_in_the_ranking_zooms_the_map_to_it(tab, tmp_path):
    demand = '<flow id="f" from="east0" to="east2" end="20" period="5"/>'
    world = write_scenario(tmp_path, build_arterial(["priority", "allway_stop"], 200), demand, 70)
    with Simulation(world, "follower", trace=tmp_path / "trace.jsonl") as simulation:
        simulation.step(70)
    report(tmp_path / "trace.jsonl", tmp_path / "page.html")
    tab.open_page(tmp_path / "page.html")
    tab.wait_for_player()
    names = "[...document.querySelectorAll('#junctions button')].map((item) => item.textContent)"
    assert tab.evaluate_script(names) == ["j2", "j1", "east1", "east0"]
    tab.click_element("#junctions button")
    tab.wait_until("player.camera.x > 400")
    # The map's origin is at x = -300, so the stop line of j2 is near x = 495.
    assert tab.evaluate_script("player.camera.x") == pytest.approx(465, abs=10)
    assert tab.evaluate_script("player.layer.name") == "level of service"
    assert tab.get_errors() == []
