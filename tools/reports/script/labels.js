// Text on a map. Labels are drawn last, and each avoids those that were drawn before it.

const LABEL_HEIGHT_PX = 16;
const LABEL_MARGIN_PX = 3;
const LABEL_LINE_OFFSETS = [0, 1, 2]; // how many lines further from its anchor a label may move

class LabelLayout {
  boxes = []; // each drawn label's text and its centre and half width, in CSS pixels

  constructor(context, camera) {
    Object.assign(this, { context, camera });
  }

  /**
   * Draw `text` at least `clearancePx` from the screen point `anchor`, unless that is off screen or
   * no position is free. `side` is -1 to prefer a position above the anchor, and 1 for below.
   */
  drawLabel(text, [anchorX, anchorY], clearancePx = 4, side = -1) {
    const { context, camera } = this;
    if (anchorX < 0 || anchorX > camera.width || anchorY < 0 || anchorY > camera.height) return;
    context.font = "600 12px system-ui, sans-serif";
    const halfWidth = Math.min(context.measureText(text).width / 2 + LABEL_MARGIN_PX, camera.width / 2);
    const x = clamp(anchorX, halfWidth, camera.width - halfWidth);
    const halfHeight = LABEL_HEIGHT_PX / 2;
    const isFree = (y) =>
      this.boxes.every(
        (box) =>
          Math.abs(box.x - x) >= box.halfWidth + halfWidth || Math.abs(box.y - y) >= LABEL_HEIGHT_PX,
      );
    const y = LABEL_LINE_OFFSETS.map((lines) => clearancePx + halfHeight + lines * LABEL_HEIGHT_PX)
      .flatMap((distance) => [anchorY + side * distance, anchorY - side * distance])
      .filter((candidate) => halfHeight <= candidate && candidate <= camera.height - halfHeight)
      .find(isFree);
    if (y === undefined) return;
    this.boxes.push({ text, x, y, halfWidth });
    Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round" });
    Object.assign(context, { strokeStyle: "white", lineWidth: 4 });
    context.fillStyle = playerData.colours.foreground;
    context.strokeText(text, x, y, 2 * halfWidth);
    context.fillText(text, x, y, 2 * halfWidth);
  }
}
