// The map layer of levels of service, and the links to it from the tables of approaches.

const LEVEL_LAYER_NAME = "level of service";
const MAX_APPROACH_LABELS = 12;
const APPROACH_MARGIN = 25; // around the approaches of a table's row, in widths of a body

/** Return an episode's approaches that have both a result and a path, the worst first. */
const listApproaches = ({ background, caseIndex }) =>
  playerData.cases[caseIndex].approaches
    .filter(({ edge }) => background.paths.has(edge))
    .map((approach) => ({ ...approach, points: background.paths.get(approach.edge) }));

/** Draw each approach in the colour of its level, and label the worst that are in view. */
function drawApproaches(context, camera, approaches) {
  const colours = new Map(playerData.levels);
  Object.assign(context, { lineCap: "round", lineJoin: "round" });
  const widthPx = clamp(2 * camera.scale, 4, 14);
  for (const { level, points } of approaches.toReversed()) {
    context.beginPath();
    for (const point of points) context.lineTo(...camera.toScreen(...point));
    Object.assign(context, { strokeStyle: playerData.colours.foreground, lineWidth: widthPx + 1.5 });
    context.stroke();
    Object.assign(context, { strokeStyle: colours.get(level), lineWidth: widthPx });
    context.stroke();
  }
  const layout = new LabelLayout(context, camera);
  for (const { edge, level, delayS, points } of approaches) {
    if (layout.boxes.length === MAX_APPROACH_LABELS) break;
    const text = `${edge}: ${level}, ${delayS.toLocaleString("en")} s`;
    layout.drawLabel(text, camera.toScreen(...points[0]), widthPx / 2 + 2);
  }
}

/** Return the box around the paths of `edges`, or null if `background` has none of them. */
function computePathBox(background, edges) {
  const points = edges.flatMap((edge) => background.paths.get(edge) ?? []);
  if (!points.length) return null;
  const margin = APPROACH_MARGIN * background.body[1];
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [
    ...[xs, ys].map((values) => Math.min(...values) - margin),
    ...[xs, ys].map((values) => Math.max(...values) + margin),
  ];
}
