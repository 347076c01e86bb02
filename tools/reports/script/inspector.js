// Strip charts of the selected agent's speed, action, reward and LCF over time.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function createSvgElement(tag, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

class Inspector {
  #strips = [];

  /** `seek` is called with the tick that is clicked in a strip. */
  constructor(seek) {
    this.seek = seek;
  }

  showLife(episode, life) {
    Object.assign(this, { episode, life });
    this.#strips = life ? this.#buildSeries().map((series) => this.#createStrip(series)) : [];
    getElement("strips").replaceChildren(...this.#strips.map((strip) => strip.figure));
    getElement("follow-label").hidden = !life || !playerData.hasPositions;
    if (!life) {
      getElement("agent-summary").textContent =
        `Choose one to see what it did${playerData.hasPositions ? ", here or in the picture" : ""}.`;
      return;
    }
    const [start, end] = [life.firstTick, life.lastTick].map((tick) => formatTime(tick, episode));
    const span = `${episode.isComplete ? "From" : "Kept from"} ${start} to ${end}`;
    const outcome = life.outcome ? `outcome: ${life.outcome}` : "the trace ends first";
    getElement("agent-summary").textContent = [span, outcome, ...life.infoLines].join(" · ");
  }

  moveCursor(tick) {
    if (!this.life) return;
    const { firstTick, lastTick, start } = this.life;
    const row = this.episode.findRow(this.life, tick) - start;
    for (const { values, formatValue, readout, cursor } of this.#strips) {
      readout.textContent = tick < firstTick ? "" : formatValue(values[row]);
      cursor.style.left = this.#toPercent(clamp(tick, firstTick, lastTick));
    }
  }

  #toPercent(tick) {
    const { firstTick, lastTick } = this.life;
    return `${(100 * (tick - firstTick)) / (lastTick - firstTick || 1)}%`;
  }

  #buildSeries() {
    const { life } = this;
    const getColumn = (name) => this.episode.columns[name].subarray(life.start, life.stop);
    const axes = this.episode.quanta
      .map(([name]) => name)
      .filter((name) => name.startsWith("action"));
    const formatChoice = (value) => worldLabels.actions[value] ?? formatNumber(value);
    const buildActionSeries = (name, axis) =>
      playerData.hasDiscreteActions
        ? { title: "Action", values: getColumn(name), formatValue: formatChoice, stepped: true }
        : {
            title: capitalise(worldLabels.actions[axis] ?? `action ${axis}`),
            values: getColumn(name),
            range: [-1, 1],
          };
    const lcf = {
      title: "LCF, fixed for a life",
      range: [-90, 90],
      formatValue: (x) => `${formatNumber(x)}°`,
    };
    return [
      playerData.hasPositions && { title: `Speed, ${speedUnit}`, values: getColumn("speed") },
      ...axes.map(buildActionSeries),
      { title: "Reward", values: getColumn("reward") },
      life.lcf !== null && { ...lcf, values: new Float32Array(life.rowCount).fill(life.lcf) },
    ].filter(Boolean);
  }

  #createStrip({ title, values, range = [0, 0], formatValue = formatNumber, stepped = false }) {
    const { firstTick, lastTick, start, incidents } = this.life;
    const low = values.reduce((a, b) => Math.min(a, b), range[0]);
    const high = values.reduce((a, b) => Math.max(a, b), range[1]);
    const toY = (value) => (100 * (high - value)) / (high - low || 1);
    const points = Array.from(values, (value, index) => {
      const x = this.episode.columns.tick[start + index] - firstTick;
      return stepped && index ? `H${x}V${toY(value)}` : `${index ? "L" : "M"}${x} ${toY(value)}`;
    });
    const span = lastTick - firstTick || 1;
    const svg = createSvgElement("svg", {
      viewBox: `0 0 ${span} 100`,
      preserveAspectRatio: "none",
    });
    svg.append(createSvgElement("path", { class: "zero", d: `M0 ${toY(0)}H${span}` }));
    for (const { tick, kind } of incidents) {
      const d = `M${tick - firstTick} 0V100`;
      svg.append(
        createSvgElement("path", { d, style: `stroke: ${playerData.kinds[kind].colour}` }),
      );
    }
    svg.append(createSvgElement("path", { d: points.join("") }));
    const readout = createElement("b");
    const cursor = createElement("i");
    const plot = createElement("div", { className: "plot" }, svg, cursor);
    plot.addEventListener("click", (event) => {
      const { left, width } = plot.getBoundingClientRect();
      this.seek(Math.round(firstTick + (span * (event.clientX - left)) / width));
    });
    const limits = createElement("small", {}, `${formatValue(low)} to ${formatValue(high)}`);
    const figure = createElement(
      "figure",
      {},
      createElement("figcaption", {}, title, readout),
      plot,
      limits,
    );
    return { figure, values, formatValue, readout, cursor };
  }
}
