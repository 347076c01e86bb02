// A virtualised list of incidents: only the visible rows are in the DOM.

const ONE_LINE_ROW_PX = 52;
const TWO_LINE_ROW_PX = 73;
const ONE_LINE_CHARACTERS = 34;
const MIN_RENDERED_ROWS = 16;

function describeIncident({ kind, cause }, [name, ...others]) {
  const parties = others.join(" and ");
  const detail = cause ? cause + (parties && ` (${parties})`) : parties && `with ${parties}`;
  return `${capitalise(playerData.kinds[kind].noun)}: ${name}${detail && `, ${detail}`}`;
}

function describeIncidentTime({ episode, tick, onsetTick }) {
  const format = (value) => formatTime(value, playerData.episodes[episode]);
  return onsetTick < tick ? `from ${format(onsetTick)} to ${format(tick)}` : `at ${format(tick)}`;
}

class IncidentList {
  selected = null;
  filtered = [];
  #episode = null; // the player's; the list shows only the incidents of its case
  #isEpisodeOnly = false;
  #kind = null; // an index in `playerData.kinds`, or null for all

  /** `play` is called with the incident that the user selects. */
  constructor(incidents, play) {
    Object.assign(this, { incidents, play, container: getElement("incidents") });
    const isLong = (incident) =>
      describeIncident(incident, incident.shortNames).length > ONE_LINE_CHARACTERS;
    this.rowPx = incidents.some(isLong) ? TWO_LINE_ROW_PX : ONE_LINE_ROW_PX;
    this.container.addEventListener("scroll", () => this.#renderRows());
    this.container.addEventListener("click", ({ target }) => {
      const row = target.closest("[role=option]");
      if (row) play(this.filtered[row.ariaPosInSet - 1]);
    });
    this.container.addEventListener("keydown", (event) => {
      const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Enter: 0 };
      const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
      if (step === undefined) return;
      event.preventDefault();
      event.stopPropagation();
      this.playRelative(step);
    });
    this.chips = playerData.kinds.map(({ colour }, kind) => {
      const chip = Object.assign(createLegendEntry("button", colour), { type: "button" });
      chip.addEventListener("click", () => {
        this.#kind = kind === this.#kind ? null : kind;
        this.#applyFilters();
      });
      return chip;
    });
    getElement("kinds").append(...this.chips);
  }

  /** Play the incident `offset` rows after the selected one, clamped to the list. */
  playRelative(offset) {
    const next = clamp(this.filtered.indexOf(this.selected) + offset, 0, this.filtered.length - 1);
    if (this.filtered.length) this.play(this.filtered[next]);
  }

  setEpisode(episode) {
    this.#episode = episode;
    this.#applyFilters();
  }

  /** List the incidents of the player's episode only, or of all episodes of its case. */
  setEpisodeOnly(isEpisodeOnly) {
    this.#isEpisodeOnly = isEpisodeOnly;
    this.#applyFilters();
  }

  markSelected(incident) {
    this.selected = incident;
    if (incident && this.#kind !== null && incident.kind !== this.#kind) {
      this.#kind = null;
      this.#applyFilters();
    }
    const top = this.filtered.indexOf(incident) * this.rowPx;
    const { container } = this;
    const minScrollTop = top + this.rowPx - container.clientHeight;
    if (top >= 0) container.scrollTop = clamp(container.scrollTop, minScrollTop, top);
    this.#renderRows();
  }

  #applyFilters() {
    const { index, caseIndex, name } = this.#episode;
    const inScope = this.incidents.filter(({ episode }) =>
      this.#isEpisodeOnly ? episode === index : playerData.episodes[episode].caseIndex === caseIndex,
    );
    this.chips.forEach((chip, kind) => {
      chip.textContent = formatKindCount(kind, inScope.filter((item) => item.kind === kind).length);
      chip.ariaPressed = String(kind === this.#kind);
    });
    getElement("episode-only").checked = this.#isEpisodeOnly;
    getElement("episode-only-text").textContent = `${name} only`;
    this.filtered = inScope.filter(({ kind }) => this.#kind === null || kind === this.#kind);
    this.container.firstElementChild.style.height = `${this.filtered.length * this.rowPx}px`;
    this.#renderRows();
  }

  #renderRows() {
    const { container, rowPx } = this;
    const first = Math.max(Math.floor(container.scrollTop / rowPx) - 2, 0);
    const count = Math.max(MIN_RENDERED_ROWS, Math.ceil(container.clientHeight / rowPx) + 4);
    const rows = this.filtered.slice(first, first + count).map((incident, offset) => {
      const episode = playerData.episodes[incident.episode];
      const row = createElement(
        "div",
        { role: "option", title: describeIncident(incident, incident.names) },
        createLegendEntry(
          "span",
          playerData.kinds[incident.kind].colour,
          describeIncident(incident, incident.shortNames),
        ),
        createElement("small", {}, `${episode.name} · ${formatTime(incident.tick, episode)}`),
      );
      Object.assign(row, { id: `incident-${incident.number}`, ariaSetSize: this.filtered.length });
      Object.assign(row, {
        ariaPosInSet: first + offset + 1,
        ariaSelected: incident === this.selected,
      });
      Object.assign(row.style, { top: `${(first + offset) * rowPx}px`, height: `${rowPx}px` });
      return row;
    });
    container.firstElementChild.replaceChildren(...rows);
    container.setAttribute(
      "aria-activedescendant",
      this.selected ? `incident-${this.selected.number}` : "",
    );
  }
}
