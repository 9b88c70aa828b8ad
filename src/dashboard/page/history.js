// The recent past of each count, from which rates and plots are made.

/** The seconds that a plot spans. */
export const SPAN = 120;
/** Rates are averaged over this many seconds, so that slow traffic does not flicker. */
const SMOOTHING = 5;
/** The seconds of watching that it takes to see a trend. */
const TREND = 20;
/** After a longer silence, such as in a hidden tab, lines start afresh. */
const LONGEST_GAP = 15;

export class Series {
  #points = [];

  constructor(span = SPAN) {
    this.span = span;
  }

  add(time, counts) {
    const last = this.#points.at(-1);
    if (last && (time < last.time || time > last.time + LONGEST_GAP)) this.#points = [];
    this.#points.push({ time, ...counts });
    while (this.#points[0].time < time - this.span) this.#points.shift();
    return this;
  }

  /** How fast a counter rises, or null if that is not known yet. */
  rate(field, index = this.#points.length - 1) {
    if (index < 1) return null;
    const end = this.#points[index];
    let [from, gain] = [index, 0];
    do {
      gain += Math.max(0, this.#points[from][field] - this.#points[from - 1][field]);
      from -= 1;
    } while (from > 0 && end.time - this.#points[from - 1].time <= SMOOTHING);
    return gain / (end.time - this.#points[from].time);
  }

  /** For how many seconds a count has been seen not to change. */
  steadyFor(field) {
    const end = this.#points.at(-1);
    const changed = this.#points.findLastIndex((point) => point[field] !== end[field]);
    return end.time - this.#points[changed + 1].time;
  }

  /** Whether a count is higher than at any time in the first half of what has been watched. */
  hasGrown(field) {
    const [start, end] = [this.#points[0], this.#points.at(-1)];
    const early = this.#points.slice(0, this.#points.length / 2);
    return end.time - start.time >= TREND && early.every((point) => point[field] < end[field]);
  }

  /** Pairs of seconds ago and value. */
  levels(field) {
    const now = this.#points.at(-1).time;
    return this.#points.map((point) => [now - point.time, point[field]]);
  }

  rates(field) {
    return this.levels(field)
      .map(([ago], index) => [ago, this.rate(field, index)])
      .slice(1);
  }
}

export class History {
  #topics = new Map();
  #queues = new Map();
  #totals = { published: 0, unrouted: 0, acked: 0, dead_lettered: 0 };
  #exchange = new Series();

  /** Links the parts of a snapshot to each other, and gives each its `series`. */
  record(snapshot) {
    const { time, published, unrouted, topics, queues } = snapshot;
    const patterns = snapshot.patterns.map((name) => ({ name, topics: [], queues: [] }));
    const totals = { ...this.#totals, published, unrouted, depth: 0, dead: 0 };
    // Shard 0 has these counts.
    if (snapshot.shards[0]?.down) {
      [totals.published, totals.unrouted] = [this.#totals.published, this.#totals.unrouted];
    }
    for (const queue of queues) {
      const { enqueued, acked, dead_lettered, dead } = queue;
      const last = this.#queues.get(queue.name);
      queue.depth = queue.ready + queue.in_flight;
      queue.series = (last?.series ?? new Series()).add(time, {
        enqueued,
        acked,
        dead_lettered,
        dead,
        depth: queue.depth,
        lost: queue.dropped - queue.dropped_on_expiry + queue.rejected + queue.dead_dropped,
      });
      queue.patterns = queue.patterns.map((index) => patterns[index]);
      queue.patterns.forEach((pattern) => pattern.queues.push(queue));
      [queue.troubles, queue.notes] = [[], []];
      // Summing gains keeps the totals from jumping when a queue comes or goes.
      for (const field of last ? ["acked", "dead_lettered"] : []) {
        totals[field] += Math.max(0, queue[field] - last[field]);
      }
      totals.depth += queue.depth;
      totals.dead += dead;
    }
    for (const pattern of patterns)
      pattern.routes = pattern.queues.some((queue) => !queue.observer);
    for (const topic of topics) {
      const series =
        this.#topics.get(topic.name)?.series ?? new Series(topic.unrouted ? SPAN : 2 * SMOOTHING);
      topic.series = series.add(time, { published: topic.published });
      topic.patterns = topic.patterns.map((index) => patterns[index]);
      topic.patterns.forEach((pattern) => pattern.topics.push(topic));
      topic.routed = topic.patterns.some((pattern) => pattern.routes);
    }
    this.#topics = new Map(topics.map((topic) => [topic.name, topic]));
    this.#queues = new Map(queues.map((queue) => [queue.name, queue]));
    this.#totals = totals;
    for (const trouble of snapshot.troubles) {
      trouble.topic = this.#topics.get(trouble.topic);
      trouble.queue = this.#queues.get(trouble.queue);
      trouble.queue?.troubles.push(trouble);
    }
    for (const note of snapshot.notes) {
      note.queue = this.#queues.get(note.queue);
      note.queue?.notes.push(note);
    }
    return { ...snapshot, patterns, series: this.#exchange.add(time, totals) };
  }
}
