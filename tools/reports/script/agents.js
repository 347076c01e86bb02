// Drawing of everything that changes between frames: agents, signals and highlights.

const MIN_POLYGON_PX = 5; // a shorter body is drawn as a square dot
const MIN_DISC_PX = 8; // the same for round bodies, since thousands of discs are slow to fill
const CAUSE_MARKER_PX = 9;
const CAUSE_LABEL_PX = 60; // from the marker, so that the text clears the agent beside it
// Line width of each signal state, in body widths, so that states differ by more than colour.
const SIGNAL_WIDTHS = [0, 0.25, 0.45, 0.7];

/** Return the colour modes. Each has a `name`, a `legend` and `getColour(sprite, tick)`. */
function buildColourModes() {
  const flashTicks = Math.max(playerData.leadTicks / 5, 1);
  const getStatusColour = ({ life, hasEnded }, tick) => {
    const isRecent = (incident) =>
      !incident.fatal && tick >= incident.tick && tick < incident.tick + flashTicks;
    const kind = hasEnded ? life.failureKind : life.incidents.findLast(isRecent)?.kind;
    return playerData.kinds[kind]?.colour ?? playerData.colours.normal;
  };
  const { edges, legend: speedLegend } = playerData.speeds;
  return [
    {
      name: "what is happening",
      legend: [
        ["under way", playerData.colours.normal],
        ...playerData.kinds.map((kind) => [kind.noun, kind.colour]),
      ],
      getColour: getStatusColour,
    },
    {
      name: `speed, ${speedUnit}`,
      legend: speedLegend,
      getColour: ({ speed, hasEnded }) =>
        speedLegend[hasEnded ? 0 : edges.filter((edge) => edge <= speed).length][1],
    },
    ...playerData.colourModes.map(({ name, legend }, index) => ({
      name,
      legend,
      getColour: ({ life }) => legend[life.legendIndices[index]][1],
    })),
  ];
}

function drawAgents(context, camera, sprites, getColour) {
  context.strokeStyle = playerData.colours.foreground;
  context.lineWidth = 0.75;
  for (const sprite of sprites) {
    const [x, y] = camera.toScreen(sprite.x, sprite.y);
    const [length, width] = sprite.life.body.map((side) => side * camera.scale);
    if (x < -length || y < -length || x > camera.width + length || y > camera.height + length)
      continue;
    context.fillStyle = getColour(sprite);
    if (length < (length === width ? MIN_DISC_PX : MIN_POLYGON_PX)) {
      const side = Math.max(length * 0.8, 2.5);
      context.fillRect(x - side / 2, y - side / 2, side, side);
      continue;
    }
    context.beginPath();
    if (length === width) context.arc(x, y, length / 2, 0, FULL_TURN);
    else addVehiclePath(context, x, y, sprite.heading * camera.ySign, length, width);
    context.fill();
    if (width > 2 * MIN_POLYGON_PX) context.stroke();
  }
}

/** Add a vehicle's outline to the path: a rectangle whose chamfered front shows its heading. */
function addVehiclePath(context, x, y, heading, length, width) {
  const cos = Math.cos(heading);
  const sin = Math.sin(heading);
  const front = length / 2;
  const side = width / 2;
  const cut = width / 4;
  const half = [
    [-front, side],
    [front - cut, side],
    [front, side - cut],
  ];
  for (const [along, across] of [...half, ...half.map(([a, b]) => [a, -b]).reverse()]) {
    context.lineTo(x + along * cos - across * sin, y + along * sin + across * cos);
  }
  context.closePath();
}

function drawSignals(context, camera, episode, tick) {
  const bodyPx = episode.background.body[1] * camera.scale;
  if (bodyPx < MIN_BODY_PX_FOR_LANES) return;
  episode.background.signals.forEach(([x0, y0, x1, y1], signal) => {
    const box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    const state = camera.isBoxVisible(box) && episode.getSignalState(signal, tick);
    if (!playerData.signals[state - 1]) return;
    context.strokeStyle = playerData.signals[state - 1][1];
    context.lineWidth = Math.max(SIGNAL_WIDTHS[state] * bodyPx, state);
    context.beginPath();
    context.moveTo(...camera.toScreen(x0, y0));
    context.lineTo(...camera.toScreen(x1, y1));
    context.stroke();
  });
}

function drawDashedTrail(context, camera, episode, life) {
  camera.drawInWorld(context, () => {
    Object.assign(context, {
      strokeStyle: playerData.colours.foreground,
      lineWidth: 1 / camera.scale,
    });
    context.setLineDash([3 / camera.scale, 4 / camera.scale]);
    context.beginPath();
    episode.addTrailPath(context, life);
    context.stroke();
  });
}

/** Draw a ring around each sprite, with its name on the side away from the other sprites. */
function drawHighlights(context, camera, layout, sprites) {
  const positions = sprites.map((sprite) => camera.toScreen(sprite.x, sprite.y));
  const meanY = positions.reduce((sum, [, y]) => sum + y / positions.length, 0);
  const radii = sprites.map(({ life }, index) => {
    const [x, y] = positions[index];
    const radius = (Math.hypot(...life.body) / 2) * camera.scale + 4;
    context.beginPath();
    context.arc(x, y, radius, 0, FULL_TURN);
    strokeWithOutline(context, playerData.colours.foreground);
    return radius;
  });
  sprites.forEach(({ life }, index) => {
    const side = positions[index][1] > meanY ? 1 : -1;
    layout.drawLabel(life.name, positions[index], radii[index] + 3, side);
  });
}

/** Draw a diamond at the position of an incident's cause, such as a stop line, and name it. */
function drawCause(context, camera, layout, { cause, causePosition, kind }) {
  const [x, y] = camera.toScreen(...causePosition);
  context.beginPath();
  context.moveTo(x, y - CAUSE_MARKER_PX);
  context.lineTo(x + CAUSE_MARKER_PX, y);
  context.lineTo(x, y + CAUSE_MARKER_PX);
  context.lineTo(x - CAUSE_MARKER_PX, y);
  context.closePath();
  context.fillStyle = playerData.kinds[kind].colour;
  context.fill();
  strokeWithOutline(context, playerData.colours.foreground);
  layout.drawLabel(cause, [x, y], CAUSE_LABEL_PX, 1);
}

/** Draw a scale bar whose length is 1, 2 or 5 times a power of ten. */
function drawScaleBar(context, camera, layout) {
  if (!worldLabels.unit) return;
  const power = 10 ** Math.floor(Math.log10(110 / camera.scale));
  const length = [5, 2, 1]
    .map((factor) => factor * power)
    .find((candidate) => candidate * camera.scale <= 110);
  const unit = worldLabels.unit === "cell" && length !== 1 ? "cells" : worldLabels.unit;
  context.fillStyle = playerData.colours.foreground;
  context.fillRect(12, camera.height - 12, length * camera.scale, 2);
  const centre = [12 + (length * camera.scale) / 2, camera.height - 12];
  layout.drawLabel(`${formatNumber(length)} ${unit}`, centre, 2);
}
