// The decoded trajectories and signal states of one episode, queried by tick.

const FULL_TURN = 2 * Math.PI;

class EpisodeData {
  static async load(index, incidents) {
    const episode = playerData.episodes[index];
    const parts = await Promise.all([
      Background.load(episode.geometryIndex),
      decodeJson(episode.encodedLives),
      decodeColumns(episode.columns, episode.quanta),
    ]);
    const episodeIncidents = incidents.filter((incident) => incident.episode === index);
    const data = new EpisodeData(index, episodeIncidents, ...parts);
    return Object.assign(data, { layers: buildLayers(data, incidents) });
  }

  constructor(index, incidents, background, { lives, signals }, columns) {
    Object.assign(this, playerData.episodes[index], {
      index,
      incidents,
      background,
      lives,
      columns,
    });
    this.livesByIndex = new Map(lives.map((life) => [life.index, life]));
    let row = 0;
    for (const life of lives) {
      life.start = row;
      row += life.rowCount;
      life.stop = row;
      life.firstTick = columns.tick[life.start];
      life.lastTick = columns.tick[life.stop - 1];
      life.body ??= background.body;
      life.incidents = [];
      if (life.rowCount > 1) columns.speed[life.start] = columns.speed[life.start + 1];
    }
    for (const incident of incidents) {
      for (const life of this.getInvolvedLives(incident)) life.incidents.push(incident);
    }
    this.signals = background.signals.map(() => ({ ticks: [], states: [] }));
    for (const [tick, changed, states] of signals) {
      changed.forEach((signal, position) => {
        this.signals[signal]?.ticks.push(tick);
        this.signals[signal]?.states.push(states[position]);
      });
    }
  }

  getInvolvedLives(incident) {
    return incident.lives.map((index) => this.livesByIndex.get(index)).filter(Boolean);
  }

  findRow(life, tick) {
    return findLastAtMost(this.columns.tick, tick, life.start, life.stop);
  }

  getSignalState(signal, tick) {
    const { ticks, states } = this.signals[signal];
    return states[findLastAtMost(ticks, tick)] ?? 0;
  }

  getClosedNames(tick) {
    return this.closures.findLast(([changeTick]) => changeTick <= tick)?.[1] ?? [];
  }

  /**
   * Return the sprites that are visible at `tick`. A failed life remains for `linger_ticks`. A life
   * that `stays`, such as a trapped one, remains until the end of the episode.
   */
  getSprites(tick) {
    const sprites = [];
    for (const life of this.lives) {
      const stays = life.stays && this.isComplete;
      const hasFailed = life.failureKind !== null;
      const hasEnded = tick >= life.lastTick && (hasFailed || !stays);
      const isLingering = hasFailed && (stays || tick <= life.lastTick + worldLabels.linger_ticks);
      if (tick < life.firstTick || (hasEnded && !isLingering)) continue;
      const sprite = this.interpolateSprite(life, tick);
      sprite.hasEnded = hasEnded;
      if (this.isComplete || sprite.gapTicks <= playerData.leadTicks) sprites.push(sprite);
    }
    return sprites;
  }

  /** Return the pose and speed of `life` at a fractional `tick`, interpolated linearly. */
  interpolateSprite(life, tick) {
    const { tick: ticks, x, y, heading, speed } = this.columns;
    const row = this.findRow(life, tick);
    const next = Math.min(row + 1, life.stop - 1);
    const gapTicks = ticks[next] - ticks[row];
    const canInterpolate = gapTicks && this.isSameView(row, next);
    const fraction = canInterpolate ? Math.max(tick - ticks[row], 0) / gapTicks : 0;
    const headingChange = heading[next] - heading[row];
    return {
      life,
      gapTicks,
      hasEnded: false,
      x: x[row] + fraction * (x[next] - x[row]),
      y: y[row] + fraction * (y[next] - y[row]),
      heading:
        heading[row] +
        fraction * (headingChange - FULL_TURN * Math.round(headingChange / FULL_TURN)),
      speed: speed[next],
    };
  }

  /** Storeys are drawn side by side, so a move from one to another must not be interpolated. */
  isSameView(row, next) {
    const { x, y } = this.columns;
    return !this.background.isViewChange(x[row], y[row], x[next], y[next]);
  }

  /** Add the trajectory of `life` to the context's path, with gaps where rows were dropped. */
  addTrailPath(context, life) {
    const { x, y, tick } = this.columns;
    for (let row = life.start; row < life.stop; row++) {
      const isContiguous = this.isComplete || tick[row] - tick[row - 1] <= playerData.leadTicks;
      const isConnected = row > life.start && isContiguous && this.isSameView(row - 1, row);
      context[isConnected ? "lineTo" : "moveTo"](x[row], y[row]);
    }
  }
}
