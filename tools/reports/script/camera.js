// The transform between world and screen coordinates, and the pan and zoom gestures.

class Camera {
  x = 0; // centre of the view, in world coordinates
  y = 0;
  scale = 1; // CSS pixels per world unit
  ySign = -1; // -1 if the world's y axis points up, 1 if it points down
  width = 1;
  height = 1;

  computeFitScale([left, bottom, right, top]) {
    return 0.97 * Math.min(this.width / (right - left), this.height / (top - bottom));
  }

  fitBox(box) {
    this.x = (box[0] + box[2]) / 2;
    this.y = (box[1] + box[3]) / 2;
    this.scale = this.computeFitScale(box);
  }

  toScreen(x, y) {
    const { scale, ySign } = this;
    return [this.width / 2 + (x - this.x) * scale, this.height / 2 + (y - this.y) * scale * ySign];
  }

  toWorld(x, y) {
    const { scale, ySign } = this;
    return [
      this.x + (x - this.width / 2) / scale,
      this.y + ((y - this.height / 2) / scale) * ySign,
    ];
  }

  isBoxVisible([left, bottom, right, top]) {
    const halfWidth = this.width / this.scale / 2;
    const halfHeight = this.height / this.scale / 2;
    return (
      right > this.x - halfWidth &&
      left < this.x + halfWidth &&
      top > this.y - halfHeight &&
      bottom < this.y + halfHeight
    );
  }

  pan(right, down) {
    this.x -= right / this.scale;
    this.y -= (down / this.scale) * this.ySign;
  }

  /** Set the scale, keeping the world point under the screen point `anchor` fixed. */
  zoomTo(scale, anchor) {
    const worldAnchor = this.toWorld(...anchor);
    this.scale = scale;
    const [x, y] = this.toScreen(...worldAnchor);
    this.pan(anchor[0] - x, anchor[1] - y);
  }

  /** Resize and clear `canvas`, and return its 2D context, scaled to CSS pixels. */
  clearCanvas(canvas) {
    const size = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    const context = canvas.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  /** Call `draw` with `context` transformed to world coordinates. */
  drawInWorld(context, draw) {
    context.save();
    context.transform(this.scale, 0, 0, this.scale * this.ySign, ...this.toScreen(0, 0));
    draw();
    context.restore();
  }
}

const CLICK_PX = 5; // maximum pointer travel of a click; more is a drag

/** Pan on drag, and zoom on pinch. The wheel zooms only with the focus or with Ctrl held. */
function addGestureListeners(viewport, { pan, zoom, click }) {
  const pointers = new Map();
  let travelPx = 0;
  const getPosition = (event) => {
    const { left, top } = viewport.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  viewport.addEventListener("pointerdown", (event) => {
    travelPx = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, getPosition(event));
    viewport.setPointerCapture(event.pointerId);
  });
  viewport.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const previous = pointers.get(event.pointerId);
    const current = getPosition(event);
    const [, other] = [...pointers].find(([id]) => id !== event.pointerId) ?? [];
    const getPinchDistance = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
    travelPx += Math.hypot(current[0] - previous[0], current[1] - previous[1]);
    pointers.set(event.pointerId, current);
    if (other) zoom(getPinchDistance(current) / getPinchDistance(previous), other);
    else if (travelPx > CLICK_PX) pan(current[0] - previous[0], current[1] - previous[1]);
  });
  viewport.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelPx <= CLICK_PX) click(getPosition(event));
  });
  viewport.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && document.activeElement !== viewport) return;
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY, -100, 100) / 250), getPosition(event));
  });
}
