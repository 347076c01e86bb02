"""Profile a report in Chromium, or save screenshots: `python profile_page.py PAGE [IMAGE]`."""

import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
from browser import open_tab

COUNT_FRAMES = """new Promise(resolve => {
    const start = performance.now();
    let frames = 0;
    const count = () => {
        if (performance.now() - start > 3000) return resolve(frames);
        frames++;
        requestAnimationFrame(count);
    };
    player.play();
    requestAnimationFrame(count);
})"""
SEEK_BUSIEST_TICK = """{
    const {episode} = player;
    const ticks = Array.from({length: 20}, (_, n) => Math.round(n * episode.lastTick / 20));
    const counts = ticks.map(tick => episode.getSprites(tick).length);
    player.seek(ticks[counts.indexOf(Math.max(...counts))]);
    Math.max(...counts);
}"""
FOLLOW_FASTEST = """
    const sprites = player.episode.getSprites(player.tick);
    player.selectLife(sprites.sort((a, b) => b.speed - a.speed)[0].life);
    player.setFollowing(true);
"""


def get_browser_cpu_s():
    """Return the CPU time of all browser processes, which other load does not distort."""
    return sum(
        sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True)
    )


def measure_playback(tab):
    before = get_browser_cpu_s()
    frames = tab.evaluate_script(COUNT_FRAMES)
    return {
        "frames_per_s": round(frames / 3),
        "cpu_ms": round(1000 * (get_browser_cpu_s() - before) / frames),
    }


def measure_page(tab, page):
    time.sleep(3)  # let the browser finish starting
    before = get_browser_cpu_s()
    tab.open_page(page)
    metrics = {"mb": page.stat().st_size / 1e6, "opens_s": tab.wait_for_player() / 1000}
    metrics |= {
        "opens_cpu_s": get_browser_cpu_s() - before,
        "agents": tab.evaluate_script(SEEK_BUSIEST_TICK),
    }
    metrics = {name: round(value, 1) for name, value in metrics.items()} | {
        "whole": measure_playback(tab)
    }
    tab.evaluate_script(SEEK_BUSIEST_TICK)
    tab.evaluate_script(FOLLOW_FASTEST)
    return metrics | {"following": measure_playback(tab)}


def save_screenshot(tab, page, image_path, width):
    """Save a screenshot of the whole page, paused at its first incident."""
    tab.resize_viewport(width, 900)
    tab.open_page(page)
    if tab.evaluate_script("!!document.getElementById('player-data')"):
        tab.wait_for_player()
        tab.evaluate_script("player.incidents.length && player.playIncident(player.incidents[0])")
        tab.evaluate_script(
            "player.seek(player.incident?.tick ?? Math.round(player.episode.lastTick / 3))"
        )
    tab.resize_viewport(width, tab.evaluate_script("document.documentElement.scrollHeight") + 100)
    tab.evaluate_script("new Promise(resolve => setTimeout(resolve, 1000))")
    image_path.write_bytes(tab.capture_screenshot())


if __name__ == "__main__":
    page, *pictures = (Path(name).resolve() for name in sys.argv[1:])
    with tempfile.TemporaryDirectory() as profile, open_tab("chromium", profile) as tab:
        for picture in pictures:
            save_screenshot(tab, page, picture, 1280)
            save_screenshot(tab, page, picture.with_stem(picture.stem + "-phone"), 390)
        if not pictures:
            print(json.dumps(measure_page(tab, page)))
        assert not tab.get_errors(), tab.get_errors()
