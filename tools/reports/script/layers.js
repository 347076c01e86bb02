// Overlays for the background: incident markers, trails and heatmaps.

const CLUSTER_PX = 20;

/** Return an episode's layers. Each layer's `draw` renders the background with its overlay. */
function buildLayers(episode, incidents) {
  const { background } = episode;
  const episodeCount = playerData.episodes.filter(
    (other) => other.geometryIndex === background.index,
  ).length;
  const scope = episodeCount === 1 ? episode.name : `${episodeCount.toLocaleString("en")} episodes`;
  const localIncidents = incidents.filter(
    (incident) => playerData.episodes[incident.episode].geometryIndex === background.index,
  );
  const kinds = new Set(localIncidents.map((incident) => incident.kind));
  // In a comparison, markers of the same area stand for the same count in every case's map.
  const scaleGroups = isComparison
    ? Map.groupBy(incidents, ({ episode }) => playerData.episodes[episode].geometryIndex)
    : new Map([[background.index, localIncidents]]);
  const drawIncidents = (context, camera) => {
    const clusters = [...scaleGroups.values()].flatMap((group) => clusterIncidents(group, camera));
    const maxCount = clusters.reduce((maximum, { count }) => Math.max(maximum, count), 4);
    drawClusters(context, clusterIncidents(localIncidents, camera), maxCount);
  };
  const [outcomeMode] = playerData.colourModes;
  const present = new Set(episode.lives.map((life) => life.legendIndices[0]));
  const createLayer = (name, caption, legend, heatmap, drawOverlay) => ({
    name,
    caption,
    legend,
    draw(context, camera) {
      background.draw(context, camera, heatmap);
      drawOverlay?.(context, camera);
    },
  });
  const incidentLayer = createLayer(
    "incidents",
    `Where it goes wrong (${scope})`,
    playerData.kinds.filter((_, kind) => kinds.has(kind)).map(({ noun, colour }) => [noun, colour]),
    null,
    drawIncidents,
  );
  const trailLayer = createLayer(
    "trails",
    `By how each ended (${episode.name})`,
    outcomeMode.legend.filter((_, entry) => present.has(entry)),
    null,
    (context, camera) => drawTrails(context, camera, episode),
  );
  const approaches = listApproaches(episode);
  const levelLayer = createLayer(
    LEVEL_LAYER_NAME,
    "Each approach, with its mean delay",
    playerData.levels,
    null,
    (context, camera) => drawApproaches(context, camera, approaches),
  );
  return [
    createLayer("no map", "", []),
    ...((isComparison ? incidents : localIncidents).length
      ? [{ ...incidentLayer, incidents: localIncidents }]
      : []),
    ...(approaches.length ? [levelLayer] : []),
    ...background.heatmaps.map((heatmap) =>
      createLayer(heatmap.name, `${heatmap.caption} (${scope})`, heatmap.legend, heatmap),
    ),
    ...(playerData.hasMotion ? [trailLayer] : []),
  ];
}

/** Merge incidents of one kind that fall in the same cell of CLUSTER_PX pixels. */
function clusterIncidents(incidents, camera) {
  const clusters = new Map();
  for (const incident of incidents) {
    const [x, y] = camera.toScreen(...incident.position);
    const cell = incident.position.map((coordinate) =>
      Math.floor((coordinate * camera.scale) / CLUSTER_PX),
    );
    const key = `${incident.kind},${cell}`;
    if (!clusters.has(key)) clusters.set(key, { firstIncident: incident, count: 0, x: 0, y: 0 });
    const cluster = clusters.get(key);
    cluster.count++;
    cluster.x += (x - cluster.x) / cluster.count;
    cluster.y += (y - cluster.y) / cluster.count;
  }
  return [...clusters.values()];
}

function drawClusters(context, clusters, maxCount) {
  for (const { firstIncident, count, x, y } of clusters.toSorted((a, b) => b.count - a.count)) {
    context.beginPath();
    context.arc(x, y, Math.max(12 * Math.sqrt(count / maxCount), 3), 0, FULL_TURN);
    Object.assign(context, {
      fillStyle: playerData.kinds[firstIncident.kind].colour,
      strokeStyle: "white",
    });
    context.lineWidth = 2;
    context.stroke();
    context.fill();
  }
}

const MAX_TRAIL_ROWS = 40_000; // limit for lives that did not fail; more are illegible

function drawTrails(context, camera, episode) {
  const { legend } = playerData.colourModes[0];
  const stride = Math.ceil(episode.columns.x.length / MAX_TRAIL_ROWS);
  const sampled = episode.lives.filter(
    (life, index) => life.failureKind === null && index % stride === 0,
  );
  const failed = episode.lives.filter((life) => life.failureKind !== null);
  camera.drawInWorld(context, () => {
    for (const life of [...sampled, ...failed]) {
      context.strokeStyle = legend[life.legendIndices[0]][1];
      context.lineWidth = (life.failureKind === null ? 0.6 : 1.6) / camera.scale;
      context.beginPath();
      episode.addTrailPath(context, life);
      context.stroke();
    }
  });
}
