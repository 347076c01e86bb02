// DOM and formatting helpers, and the page's data. Text is never parsed as HTML.

const getElement = (id) => document.getElementById(id);
const playerData = JSON.parse(getElement("player-data").textContent); // see player.py
const { labels: worldLabels } = playerData;
const isComparison = playerData.cases.length > 1;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Create an element whose content follows a swatch of `colour`. */
function createLegendEntry(tag, colour, ...children) {
  const element = createElement(tag, { className: "swatch" }, ...children);
  element.style.setProperty("--colour", colour);
  return element;
}

const createLegendItems = (legend) =>
  legend.map(([label, colour]) => createLegendEntry("li", colour, label));

function setOptions(select, labels) {
  const options = document.createDocumentFragment();
  for (const label of labels) options.append(new Option(label));
  select.replaceChildren(options);
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const formatNumber = (value) =>
  Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const speedUnit = `${worldLabels.unit ?? "unit"}/${worldLabels.tick_s ? "s" : "tick"}`;

const tenthsFormat = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
});

/** Format a tick of `episode` on its scenario's own clock. */
function formatTime(tick, { startTimeS }) {
  return worldLabels.tick_s
    ? `${tenthsFormat.format(startTimeS + tick * worldLabels.tick_s)} s`
    : `tick ${Math.floor(tick)}`;
}

/** Format a number of incidents whose kind is an index in `playerData.kinds`. */
function formatKindCount(kind, count) {
  const { noun, plural } = playerData.kinds[kind];
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

const getCaseEpisodes = (caseIndex) =>
  playerData.episodes.filter((episode) => episode.caseIndex === caseIndex);

/** Binary search: return the last index in [start, stop) whose item is <= `value`, or `start`. */
function findLastAtMost(sorted, value, start = 0, stop = sorted.length) {
  while (stop - start > 1) {
    const middle = (start + stop) >> 1;
    if (sorted[middle] <= value) start = middle;
    else stop = middle;
  }
  return start;
}
