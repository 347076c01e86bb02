// Entry point: binds the page's controls and keys to the player, and opens the first episode.

const PAN_PX = 60;
const ZOOM_FACTOR = 1.5;

const incidents = await decodeJson(playerData.incidents);
incidents.forEach((incident, index) => (incident.number = index + 1));
const player = new Player(incidents);
const addListener = (id, type, handler) =>
  getElement(id).addEventListener(type, ({ target }) => handler(target));

function updatePlayer(state) {
  Object.assign(player, state);
  player.requestRender();
}

for (const [caseIndex, { name, colour }] of isComparison ? playerData.cases.entries() : []) {
  const button = Object.assign(createLegendEntry("button", colour, name), { type: "button" });
  button.addEventListener("click", () => player.openCase(caseIndex));
  getElement("cases").append(button);
}
addListener("episode-choice", "change", async ({ selectedIndex }) => {
  if (!(await player.openEpisode(getFirstEpisode(player.episode.caseIndex) + selectedIndex))) return;
  player.list.setEpisodeOnly(true);
  player.showBox(player.episode.background.box);
});
addListener("episode-only", "change", ({ checked }) => player.list.setEpisodeOnly(checked));
addListener("play", "click", () => player.togglePlayback());
addListener("time", "input", ({ valueAsNumber }) => player.seek(valueAsNumber));
addListener("playback-rate", "change", ({ value }) =>
  updatePlayer({ playbackRate: Number(value) }),
);
addListener("follow", "change", ({ checked }) => player.setFollowing(checked));
for (const type of ["focus", "pointerdown"])
  addListener("agent-choice", type, () => player.listAgents());
addListener("agent-choice", "change", ({ selectedIndex }) => {
  const life = player.listedLives[selectedIndex - 1];
  player.selectLife(life);
  if (life && (player.tick < life.firstTick || player.tick >= life.lastTick))
    player.seek(life.firstTick);
});

const keyHandlers = {
  " ": () => player.togglePlayback(),
  n: () => player.list.playRelative(1),
  p: () => player.list.playRelative(-1),
  c: () => player.openCase((player.episode.caseIndex + 1) % playerData.cases.length),
  ",": () => player.seek(Math.ceil(player.tick) - 1),
  ".": () => player.seek(Math.floor(player.tick) + 1),
};

if (playerData.hasPositions) {
  const viewport = getElement("viewport");
  const showAll = () => player.showBox(player.episode.background.box);
  setOptions(
    getElement("colour-by"),
    player.colourModes.map((colourMode) => colourMode.name),
  );
  addListener("colour-by", "change", ({ selectedIndex }) =>
    updatePlayer({ colourMode: player.colourModes[selectedIndex] }),
  );
  addListener("layer", "change", ({ selectedIndex }) =>
    updatePlayer({ layer: player.layers[selectedIndex] }),
  );
  for (const button of document.querySelectorAll("button[data-paths]")) {
    button.disabled = false;
    button.addEventListener("click", () => player.showApproaches(JSON.parse(button.dataset.paths)));
  }
  addListener("zoom-in", "click", () => player.zoom(ZOOM_FACTOR));
  addListener("zoom-out", "click", () => player.zoom(1 / ZOOM_FACTOR));
  addListener("show-all", "click", showAll);
  addGestureListeners(viewport, {
    pan: (right, down) => player.pan(right, down),
    zoom: (factor, anchor) => player.zoom(factor, anchor),
    click: (point) => player.selectAt(point),
  });
  Object.assign(keyHandlers, {
    "+": () => player.zoom(ZOOM_FACTOR),
    "-": () => player.zoom(1 / ZOOM_FACTOR),
    0: showAll,
  });
  viewport.addEventListener("keydown", (event) => {
    const direction = {
      ArrowLeft: [1, 0],
      ArrowRight: [-1, 0],
      ArrowUp: [0, 1],
      ArrowDown: [0, -1],
    }[event.key];
    if (!direction) return;
    event.preventDefault();
    player.pan(direction[0] * PAN_PX, direction[1] * PAN_PX);
  });
  const syncSize = () =>
    viewport.clientWidth && player.resize(viewport.clientWidth, viewport.clientHeight);
  syncSize();
  new ResizeObserver(syncSize).observe(viewport);
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  // Leave the browser its own keys: any in a menu, and Space outside the map, slider and list.
  const isNativeKey =
    target.matches("select") || (key === " " && !target.matches("#viewport, #time, #incidents"));
  if (isNativeKey || event.ctrlKey || event.metaKey || event.altKey || !keyHandlers[key]) return;
  event.preventDefault();
  keyHandlers[key]();
});

/** Play the incident that the URL fragment names: #play-7 is the seventh. */
function playLinkedIncident() {
  const incident = incidents[location.hash.match(/^#play-(\d+)$/)?.[1] - 1];
  return incident && player.playIncident(incident);
}

addEventListener("hashchange", playLinkedIncident);
await (playLinkedIncident() ?? player.openEpisode(0));
player.render();
window.player = player; // for tests and the developer console
