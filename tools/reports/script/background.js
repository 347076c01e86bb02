// The static geometry of a world. It is split into tiles, so that off-screen shapes are culled.

const TILES_ACROSS = 16;
const LANE_LINES = ["white", "yellow"];
const MIN_BODY_PX_FOR_LANES = 2.5;
const CROSS_PX = 6; // half the width of the cross on a closed area

class Background {
  static #cache = new Map();

  static load(index) {
    if (!Background.#cache.has(index)) Background.#cache.set(index, Background.#decode(index));
    return Background.#cache.get(index);
  }

  static async #decode(index) {
    const geometry = await decodeJson(playerData.geometries[index]);
    for (const heatmap of geometry.heatmaps)
      await (heatmap.image = createElement("img", { src: heatmap.dataUrl })).decode();
    return new Background(index, geometry);
  }

  constructor(index, geometry) {
    Object.assign(this, geometry, { index, ySign: geometry.yDown ? 1 : -1 });
    this.paths = new Map(geometry.paths);
    this.passes = playerData.drawOrder.flatMap((kind) => [
      { kind, filled: true, tiles: this.#buildTiles(geometry.areas[kind] ?? []) },
      { kind, filled: false, tiles: this.#buildTiles(geometry.lines[kind] ?? []) },
    ]);
  }

  #buildTiles(shapes) {
    const tileSize = Math.max(this.box[2] - this.box[0], this.box[3] - this.box[1]) / TILES_ACROSS;
    const tiles = new Map();
    for (const shape of shapes) {
      const key = `${Math.floor(shape[0] / tileSize)},${Math.floor(shape[1] / tileSize)}`;
      if (!tiles.has(key)) {
        tiles.set(key, { path: new Path2D(), box: [shape[0], shape[1], shape[0], shape[1]] });
      }
      const { path, box } = tiles.get(key);
      // Give all quadrilaterals one winding: under the nonzero rule, opposite ones would cancel.
      const [ax, ay, bx, by, cx, cy, dx, dy] = shape;
      const clockwise = (cx - ax) * (dy - by) < (cy - ay) * (dx - bx);
      for (let n = 0; n < shape.length; n += 2) {
        const offset = clockwise ? shape.length - 2 - n : n;
        const x = shape[offset];
        const y = shape[offset + 1];
        path[n ? "lineTo" : "moveTo"](x, y);
        box[0] = Math.min(box[0], x);
        box[1] = Math.min(box[1], y);
        box[2] = Math.max(box[2], x);
        box[3] = Math.max(box[3], y);
      }
    }
    return [...tiles.values()];
  }

  /** Return whether a move starts in one view (such as a storey) and ends in another. */
  isViewChange(x0, y0, x1, y1) {
    let startsInView = false;
    let endsInView = false;
    for (const [, box] of this.views) {
      const contains = (x, y) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3];
      const start = contains(x0, y0);
      const end = contains(x1, y1);
      if (start && end) return false;
      startsInView ||= start;
      endsInView ||= end;
    }
    return startsInView && endsInView;
  }

  /** Draw the visible tiles. `heatmap`, if given, goes above floors and below walls and lines. */
  draw(context, camera, heatmap) {
    const bodyPx = this.body[1] * camera.scale;
    camera.drawInWorld(context, () => {
      for (const { kind, filled, tiles } of this.passes) {
        if (heatmap && kind === "wall" && filled) this.#drawHeatmap(context, heatmap);
        const isLane = LANE_LINES.includes(kind);
        if (isLane && bodyPx < MIN_BODY_PX_FOR_LANES * (heatmap ? 4 : 1)) continue;
        const path = new Path2D();
        for (const tile of tiles) if (camera.isBoxVisible(tile.box)) path.addPath(tile.path);
        context.fillStyle = context.strokeStyle = playerData.colours[kind];
        context.lineWidth =
          Math.max(bodyPx * (isLane ? 0.08 : 0.25), isLane ? 1 : 1.5) / camera.scale;
        context[filled ? "fill" : "stroke"](path);
      }
    });
  }

  #drawHeatmap(context, { image, box: [left, bottom, right, top] }) {
    context.imageSmoothingEnabled = false;
    context.drawImage(image, left, bottom, right - left, top - bottom);
  }

  #getClosedAreas(closedNames) {
    return this.closableAreas
      .filter(([name, shapes]) => closedNames.includes(name) && shapes.length)
      .map(([name, shapes]) => ({ name, shapes, centre: computeCentre(shapes) }));
  }

  /** Fill each closed area, and put a cross on it, which stays visible at any zoom. */
  drawClosures(context, camera, closedNames) {
    for (const { shapes, centre } of this.#getClosedAreas(closedNames)) {
      const tiles = this.#buildTiles(shapes);
      context.fillStyle = playerData.colours.closed;
      camera.drawInWorld(context, () => tiles.forEach(({ path }) => context.fill(path)));
      const [x, y] = camera.toScreen(...centre);
      context.beginPath();
      for (const sign of [-1, 1]) {
        context.moveTo(x - CROSS_PX, y - sign * CROSS_PX);
        context.lineTo(x + CROSS_PX, y + sign * CROSS_PX);
      }
      strokeWithOutline(context, playerData.colours.closed);
    }
  }

  /** Draw the names of closed areas, then those of views, then the labels outside closed areas. */
  drawLabels(layout, closedNames) {
    const { camera } = layout;
    const closedAreas = this.#getClosedAreas(closedNames);
    for (const { name, centre } of closedAreas)
      layout.drawLabel(`${name} (closed)`, camera.toScreen(...centre), CROSS_PX + 2);
    const isOnClosedArea = ([x, y]) =>
      closedAreas.some(({ centre }) => Math.hypot(x - centre[0], y - centre[1]) < this.body[1]);
    const getViewLabel = ([name, box]) => [name, [(box[0] + box[2]) / 2, box[this.yDown ? 1 : 3]]];
    const openLabels = this.labels.filter(([, position]) => !isOnClosedArea(position));
    for (const [name, position] of [...this.views.map(getViewLabel), ...openLabels])
      layout.drawLabel(name, camera.toScreen(...position));
  }
}

/** Return the mean of the vertices of `shapes`, each of which is a flat list of x and y. */
function computeCentre(shapes) {
  const coordinates = shapes.flat();
  const sums = [0, 0];
  coordinates.forEach((coordinate, index) => (sums[index % 2] += coordinate));
  return sums.map((sum) => (2 * sum) / coordinates.length);
}

/** Stroke the current path in `colour`, with a white outline. */
function strokeWithOutline(context, colour) {
  Object.assign(context, { strokeStyle: "white", lineWidth: 4.5 });
  context.stroke();
  Object.assign(context, { strokeStyle: colour, lineWidth: 2.5 });
  context.stroke();
}
