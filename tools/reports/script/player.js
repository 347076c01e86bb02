// The player's state. The controls modify it, and `render` updates the page from it.

const TICKS_PER_S = worldLabels.tick_s ? 1 / worldLabels.tick_s : 5;
const PICK_PX = 16;
const MAX_BODY_PX = 120;
const MAX_TIMELINE_MARKS = 300;

const getFirstEpisode = (caseIndex) =>
  playerData.episodes.findIndex((episode) => episode.caseIndex === caseIndex);

/** Return the index of the episode of a case that has the name of episode `index`, or its first. */
function findMatchingEpisode(index, caseIndex) {
  const { name, caseIndex: ownCase } = playerData.episodes[index];
  if (caseIndex === ownCase) return index;
  const offset = getCaseEpisodes(caseIndex).findIndex((episode) => episode.name === name);
  return getFirstEpisode(caseIndex) + Math.max(offset, 0);
}

class Player {
  episode = null;
  caseEpisodes = null; // for each case, the episode that matches `episode`
  tick = 0;
  stopAt = null; // the tick at which playback stops; null while paused
  incident = null;
  life = null;
  listedLives = []; // the lives in the agent menu
  following = false;
  camera = new Camera();
  colourModes = buildColourModes();
  colourMode = this.colourModes[0];
  playbackRate = 1;
  labelLayout = null; // of the last frame
  #backgroundKey = ""; // identifies the background canvas's content, to skip redraws
  #fittedBox = null; // the box to fit on resize; null once the camera has been moved
  #frameRequest = null; // id of the pending animation frame
  #lastMs = null;
  #lastRequestId = 0;

  constructor(incidents) {
    this.incidents = incidents;
    this.list = new IncidentList(incidents, (incident) => this.playIncident(incident));
    this.inspector = new Inspector((tick) => this.seek(tick));
    this.gallery = new Gallery((episode, layerName) => this.#showLayer(episode, layerName));
  }

  /** Load and show an episode. Resolves to false if a later call has superseded this one. */
  async openEpisode(index) {
    const requestId = ++this.#lastRequestId;
    if (index === this.episode?.index) return true;
    // The gallery shows the matching episode of every case.
    const caseEpisodes = await Promise.all(
      playerData.cases.map((_, caseIndex) => {
        const match = findMatchingEpisode(index, caseIndex);
        const loaded = this.caseEpisodes?.[caseIndex];
        return loaded?.index === match ? loaded : EpisodeData.load(match, this.incidents);
      }),
    );
    if (requestId !== this.#lastRequestId) return false;
    const episode = caseEpisodes[playerData.episodes[index].caseIndex];
    const isSameBox = `${episode.background.box}` === `${this.episode?.background.box}`;
    const hasNewMaps = caseEpisodes.some((item, n) => item !== this.caseEpisodes?.[n]);
    if (hasNewMaps && playerData.hasPositions) this.gallery.showEpisodes(caseEpisodes);
    Object.assign(this, { episode, caseEpisodes, tick: episode.firstTick, stopAt: null });
    this.layers = episode.layers;
    this.list.setEpisode(episode);
    const layerNames = this.layer ? [this.layer.name] : ["incidents", LEVEL_LAYER_NAME];
    this.layer = this.layers.find(({ name }) => layerNames.includes(name)) ?? this.layers[0];
    this.camera.ySign = episode.background.ySign;
    if (!isSameBox) this.showBox(episode.background.box);
    this.#renderEpisodeControls();
    this.#setIncident(null);
    this.selectLife(null);
    return true;
  }

  /** Show the matching episode of another case, at the same time and in the same view. */
  async openCase(caseIndex) {
    const { tick, stopAt, episode } = this;
    if (!(await this.openEpisode(this.caseEpisodes[caseIndex].index))) return;
    this.seek(tick + (episode.startTimeS - this.episode.startTimeS) * TICKS_PER_S);
    if (stopAt !== null && this.tick < this.episode.lastTick) this.play();
  }

  async #showLayer(episode, layerName) {
    if (!(await this.openEpisode(episode.index))) return;
    this.layer = this.layers.find(({ name }) => name === layerName);
    this.showBox(episode.background.box);
    getElement("playback").scrollIntoView({ block: "nearest" });
  }

  /** Zoom to the approaches of `edges`, in the current case or else the first that has any. */
  async showApproaches(edges) {
    const episode = [this.episode, ...this.caseEpisodes].find(({ background }) =>
      computePathBox(background, edges),
    );
    if (!episode || !(await this.openEpisode(episode.index))) return;
    this.layer = this.layers.find(({ name }) => name === LEVEL_LAYER_NAME) ?? this.layer;
    this.showBox(computePathBox(episode.background, edges));
    getElement("playback").scrollIntoView({ block: "nearest" });
  }

  async playIncident(incident) {
    this.list.markSelected(incident);
    if (!(await this.openEpisode(incident.episode))) return;
    const { episode } = this;
    this.#setIncident(incident);
    this.selectLife(episode.getInvolvedLives(incident)[0]);
    this.setFollowing(true);
    this.#includeParties(incident);
    if (this.layer.incidents) this.layer = this.layers[0];
    const trailingTicks = incident.fatal
      ? Math.min(worldLabels.linger_ticks, playerData.leadTicks / 10)
      : playerData.leadTicks / 10;
    this.tick = Math.max(incident.onsetTick - playerData.leadTicks, this.life.firstTick);
    this.play(Math.min(incident.tick + Math.floor(trailingTicks), episode.lastTick));
    getElement("playback").scrollIntoView({ block: "nearest" });
  }

  play(until = this.episode.lastTick) {
    if (this.tick >= this.episode.lastTick) this.tick = this.episode.firstTick;
    this.stopAt = until;
    this.#lastMs = null;
    this.requestRender();
  }

  togglePlayback() {
    if (this.stopAt === null) this.play();
    else this.seek(Math.round(this.tick));
  }

  seek(tick) {
    this.tick = clamp(tick, this.episode.firstTick, this.episode.lastTick);
    this.stopAt = null;
    this.requestRender();
  }

  selectLife(life) {
    this.life = life ?? null;
    this.following &&= Boolean(life);
    if (this.incident && !this.incident.lives.includes(life?.index)) this.#setIncident(null);
    this.inspector.showLife(this.episode, this.life);
    this.listAgents(life ? [life] : []);
    this.requestRender();
  }

  /** Fill the agent menu. A long menu is slow to lay out, so it is completed on first use. */
  listAgents(lives = this.episode.lives) {
    if (this.listedLives === this.episode.lives) return;
    this.listedLives = lives;
    const prompt = `Choose from ${this.episode.lives.length.toLocaleString("en")}`;
    setOptions(getElement("agent-choice"), [prompt, ...lives.map((life) => capitalise(life.name))]);
    getElement("agent-choice").selectedIndex = 1 + lives.indexOf(this.life);
  }

  setFollowing(following) {
    const { camera, episode } = this;
    this.following = following;
    if (following) this.#fittedBox = null;
    const followScale =
      Math.min(camera.width, camera.height) /
      (playerData.incidentViewWidths * episode.background.body[1]);
    if (following) camera.scale = Math.max(camera.scale, followScale);
    this.requestRender();
  }

  /** Zoom out, if needed, so that an incident's cause and other parties are in view at its tick. */
  #includeParties(incident) {
    const { camera, episode } = this;
    const [[x, y], ...others] = episode
      .getInvolvedLives(incident)
      .map((life) => episode.interpolateSprite(life, incident.tick))
      .map((sprite) => [sprite.x, sprite.y]);
    for (const [otherX, otherY] of [...others, incident.causePosition ?? [x, y]]) {
      const distance = Math.hypot(otherX - x, otherY - y);
      camera.scale = Math.min(camera.scale, (0.4 * Math.min(camera.width, camera.height)) / distance);
    }
  }

  showBox(box) {
    this.following = false;
    this.#fittedBox = box;
    this.camera.fitBox(box);
    this.requestRender();
  }

  pan(right, down) {
    this.following = false;
    this.#fittedBox = null;
    this.camera.pan(right, down);
    this.requestRender();
  }

  zoom(factor, anchor = [this.camera.width / 2, this.camera.height / 2]) {
    const { box, body } = this.episode.background;
    const minScale = this.camera.computeFitScale(box) / 2;
    const scale = clamp(
      this.camera.scale * factor,
      minScale,
      Math.max(MAX_BODY_PX / body[1], 8 * minScale),
    );
    this.#fittedBox = null;
    this.camera.zoomTo(scale, anchor);
    this.requestRender();
  }

  /** Select the incident marker or the agent nearest to a screen point. */
  selectAt([x, y]) {
    const findNearest = (items, getPosition, radius) => {
      const getDistance = (item) => Math.hypot(getPosition(item)[0] - x, getPosition(item)[1] - y);
      return items
        .filter((item) => getDistance(item) < radius)
        .sort((a, b) => getDistance(a) - getDistance(b))[0];
    };
    const { camera, episode } = this;
    const cluster = findNearest(
      clusterIncidents(this.layer.incidents ?? [], camera),
      (item) => [item.x, item.y],
      PICK_PX,
    );
    if (cluster) return this.playIncident(cluster.firstIncident);
    const radius = Math.max(PICK_PX, episode.background.body[0] * camera.scale);
    this.selectLife(
      findNearest(episode.getSprites(this.tick), (item) => camera.toScreen(item.x, item.y), radius)
        ?.life,
    );
  }

  resize(width, height) {
    const { camera } = this;
    camera.scale *= Math.min(width, height) / Math.min(camera.width, camera.height);
    Object.assign(camera, { width, height });
    if (this.#fittedBox) camera.fitBox(this.#fittedBox);
    this.requestRender();
  }

  requestRender() {
    this.#frameRequest ??= requestAnimationFrame((nowMs) => this.#advanceFrame(nowMs));
  }

  #advanceFrame(nowMs) {
    this.#frameRequest = null;
    if (!this.episode) return;
    if (this.stopAt !== null) {
      const seconds = Math.min(nowMs - (this.#lastMs ?? nowMs), 250) / 1000;
      this.tick = Math.min(this.tick + seconds * TICKS_PER_S * this.playbackRate, this.stopAt);
      this.#lastMs = nowMs;
      if (this.tick === this.stopAt) this.stopAt = null;
      else this.requestRender();
    }
    this.render();
  }

  render() {
    const sprites = this.episode.getSprites(this.tick);
    if (playerData.hasPositions) this.#drawFrame(sprites);
    this.inspector.moveCursor(this.tick);
    getElement("clock").textContent = this.#describeMoment(sprites);
    getElement("time").value = this.tick;
    getElement("play").textContent = this.stopAt === null ? "Play" : "Pause";
    getElement("playback-rate").value = this.playbackRate;
    getElement("follow").checked = this.following;
    getElement("agent-choice").selectedIndex = 1 + this.listedLives.indexOf(this.life);
  }

  /** Return the time, and the counts of lives that are under way and that remain after failing. */
  #describeMoment(sprites) {
    const { episode, tick } = this;
    const count = sprites.filter((sprite) => !sprite.hasEnded).length.toLocaleString("en");
    const remaining = sprites.filter(({ hasEnded, life }) => hasEnded && life.stays);
    const byKind = Map.groupBy(remaining, ({ life }) => life.failureKind);
    return [
      formatTime(tick, episode),
      `${count} ${episode.isComplete ? "under way" : "shown"}`,
      ...Array.from(byKind, ([kind, group]) => formatKindCount(kind, group.length)),
    ].join(" · ");
  }

  #drawFrame(sprites) {
    const { camera, episode, tick, life, layer, colourMode } = this;
    if (this.following) {
      const { x, y } = episode.interpolateSprite(life, tick);
      Object.assign(camera, { x, y });
    }
    const backgroundKey = JSON.stringify([camera, episode.index, layer.name, colourMode.name]);
    if (backgroundKey !== this.#backgroundKey) {
      layer.draw(camera.clearCanvas(getElement("background")), camera);
      this.#renderLegends();
      this.#backgroundKey = backgroundKey;
    }
    const context = camera.clearCanvas(getElement("foreground"));
    const highlighted = this.incident
      ? episode.getInvolvedLives(this.incident)
      : life
        ? [life]
        : [];
    drawSignals(context, camera, episode, tick);
    for (const item of highlighted) drawDashedTrail(context, camera, episode, item);
    drawAgents(context, camera, sprites, (sprite) => colourMode.getColour(sprite, tick));
    const closedNames = episode.getClosedNames(tick);
    episode.background.drawClosures(context, camera, closedNames);
    const layout = (this.labelLayout = new LabelLayout(context, camera));
    drawScaleBar(context, camera, layout);
    const highlightedSprites = sprites.filter((sprite) => highlighted.includes(sprite.life));
    drawHighlights(context, camera, layout, highlightedSprites);
    if (this.incident?.causePosition) drawCause(context, camera, layout, this.incident);
    episode.background.drawLabels(layout, closedNames);
  }

  #renderLegends() {
    const { camera, colourMode, layer, episode } = this;
    const signals = episode.background.signals.length ? playerData.signals : [];
    const legend = [
      ...colourMode.legend,
      ...signals.map(([state, colour]) => [`signal: ${state}`, colour]),
      ...(episode.closures.length ? [["closed", playerData.colours.closed]] : []),
    ];
    getElement("player-legend").replaceChildren(...createLegendItems(legend));
    getElement("layer-legend").replaceChildren(
      createElement("li", {}, layer.caption),
      ...createLegendItems(layer.legend),
    );
    getElement("layer-legend").hidden = !layer.caption;
    getElement("colour-by").selectedIndex = this.colourModes.indexOf(colourMode);
    getElement("layer").selectedIndex = this.layers.indexOf(layer);
    // Touch scrolls the page while the whole map is visible, and pans the map once zoomed in.
    getElement("viewport").style.touchAction =
      camera.scale > 1.05 * camera.computeFitScale(episode.background.box) ? "none" : "pan-y";
  }

  #setIncident(incident) {
    this.incident = incident;
    this.list.markSelected(incident);
    getElement("banner").hidden = !incident;
    getElement("banner").textContent = incident
      ? `${describeIncident(incident, incident.names)}, ${describeIncidentTime(incident)}`
      : "";
    if (incident || location.hash.startsWith("#play-")) {
      history.replaceState(null, "", incident ? `#play-${incident.number}` : "#episode");
    }
  }

  #renderEpisodeControls() {
    const { episode } = this;
    const episodeNames = getCaseEpisodes(episode.caseIndex).map(({ name }) => name);
    setOptions(getElement("episode-choice"), episodeNames);
    getElement("episode-choice").selectedIndex = episode.index - getFirstEpisode(episode.caseIndex);
    for (const [caseIndex, button] of [...getElement("cases").children].entries())
      button.ariaPressed = String(caseIndex === episode.caseIndex);
    Object.assign(getElement("time"), { min: episode.firstTick, max: episode.lastTick });
    const getFraction = ({ tick }) =>
      (tick - episode.firstTick) / (episode.lastTick - episode.firstTick || 1);
    const incidentsBySlot = new Map(
      episode.incidents.map((item) => [Math.round(getFraction(item) * MAX_TIMELINE_MARKS), item]),
    );
    const marks = [...incidentsBySlot.values()].map((incident) => {
      const mark = createElement("i");
      Object.assign(mark.style, {
        left: `${100 * getFraction(incident)}%`,
        background: playerData.kinds[incident.kind].colour,
      });
      return mark;
    });
    getElement("marks").replaceChildren(...marks);
    if (!playerData.hasPositions) return;
    setOptions(
      getElement("layer"),
      this.layers.map((layer) => layer.name),
    );
    const views = episode.background.views.map(([name, box]) =>
      createElement("button", { type: "button", onclick: () => this.showBox(box) }, name),
    );
    getElement("views").replaceChildren(...views);
  }
}
