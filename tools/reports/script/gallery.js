// Thumbnails of the map layers. In a comparison, each layer has one for each case, side by side.

class Gallery {
  #pendingDraws = new Map(); // by canvas
  #observer = new IntersectionObserver((entries) => {
    for (const { isIntersecting, target } of entries) if (isIntersecting) this.#drawCanvas(target);
  });

  /** `onSelect` is called with the episode and the layer name of a thumbnail that is clicked. */
  constructor(onSelect) {
    this.onSelect = onSelect;
    // A large map is slow to draw, so a thumbnail waits until it scrolls into view or is printed.
    addEventListener("beforeprint", () => {
      for (const canvas of this.#pendingDraws.keys()) this.#drawCanvas(canvas);
    });
  }

  /** Show the layers of `episodes`, which has one episode of each case, all at the same scale. */
  showEpisodes(episodes) {
    this.#observer.disconnect();
    this.#pendingDraws.clear();
    const [width, height] = [0, 1].map((axis) =>
      Math.max(...episodes.map(({ background: { box } }) => box[axis + 2] - box[axis])),
    );
    const names = new Set(episodes.flatMap(({ layers }) => layers.slice(1).map(({ name }) => name)));
    const figures = [...names].flatMap((name) =>
      episodes.flatMap((episode) =>
        episode.layers
          .filter((layer) => layer.name === name)
          .map((layer) => this.#createFigure(episode, layer, width, height)),
      ),
    );
    getElement("maps").replaceChildren(...figures);
  }

  #createFigure(episode, layer, worldWidth, worldHeight) {
    const canvas = createElement("canvas", { role: "img", ariaLabel: layer.caption });
    canvas.style.aspectRatio = clamp(worldWidth / worldHeight, 1.3, 2.2);
    this.#pendingDraws.set(canvas, () => {
      const { box, ySign } = episode.background;
      const size = { width: canvas.clientWidth, height: canvas.clientHeight };
      const camera = Object.assign(new Camera(), size, { ySign });
      camera.fitBox(box);
      camera.scale = camera.computeFitScale([0, 0, worldWidth, worldHeight]);
      const context = camera.clearCanvas(canvas);
      layer.draw(context, camera);
      const closedNames = episode.getClosedNames(episode.lastTick);
      episode.background.drawClosures(context, camera, closedNames);
      episode.background.drawLabels(new LabelLayout(context, camera), closedNames);
    });
    this.#observer.observe(canvas);
    const button = createElement("button", { type: "button", title: "Show in the player" }, canvas);
    button.addEventListener("click", () => this.onSelect(episode, layer.name));
    const suffix = isComparison ? `: ${playerData.cases[episode.caseIndex].name}` : "";
    const title = createElement("b", {}, capitalise(layer.name) + suffix);
    const legend = createElement("ul", { className: "legend" }, ...createLegendItems(layer.legend));
    const caption = createElement("figcaption", {}, title, layer.caption, legend);
    const figure = createElement("figure", {}, button, caption);
    figure.dataset.layer = layer.name;
    return figure;
  }

  #drawCanvas(canvas) {
    this.#pendingDraws.get(canvas)?.();
    this.#pendingDraws.delete(canvas);
  }
}
