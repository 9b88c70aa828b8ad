// Which topics, patterns and queues the diagram has room for, and in what order.

/** Takes one from each list in turn, so that a long list cannot crowd out the others. */
function inTurn(lists, limit, first = []) {
  const taken = new Set(first.slice(0, limit));
  for (let turn = 0; taken.size < limit && lists.some((list) => turn < list.length); turn++) {
    for (const list of lists) {
      if (turn < list.length && taken.size < limit) taken.add(list[turn]);
    }
  }
  return [...taken];
}

/** Greatest first. Each key breaks the ties of the one before. */
const ranked = (items, ...keys) =>
  items.toSorted((a, b) => keys.reduce((order, key) => order || key(b) - key(a), 0));

/** Puts each node level with the middle of its neighbours, which keeps most edges from crossing. */
function beside(nodes, column, neighbours) {
  const level = (node) => {
    const rows = neighbours(node)
      .map((other) => column.indexOf(other))
      .filter((row) => row >= 0);
    return rows.length ? rows.reduce((sum, row) => sum + row) / rows.length : -1;
  };
  const levels = new Map(nodes.map((node) => [node, level(node)]));
  return nodes.toSorted((a, b) => levels.get(a) - levels.get(b) || (a.name < b.name ? -1 : 1));
}

/** The nodes that a trace lights up, and those that it nearly reaches. */
function follow(snapshot, trace) {
  if (!trace?.routes) return { lit: new Set(), near: new Set() };
  const named = (nodes, names) => {
    const wanted = new Set(names);
    return nodes.filter((node) => wanted.has(node.name));
  };
  const patterns = named(
    snapshot.patterns,
    trace.routes.flatMap((route) => route.bindings),
  );
  const queues = named(
    snapshot.queues,
    trace.routes.map((route) => route.queue),
  );
  const routed = trace.routes.some((route) => route.role === "bound");
  const typed = named(snapshot.topics, [trace.topic])[0] ?? { name: trace.topic, patterns, routed };
  const near = [
    ...named(
      snapshot.patterns,
      trace.misses.map((miss) => miss.pattern),
    ),
    ...named(
      snapshot.queues,
      trace.misses.flatMap((miss) => miss.queues),
    ),
  ];
  return { typed, lit: new Set([typed, ...patterns, ...queues]), near: new Set(near) };
}

export function layOut(snapshot, view, limit) {
  const { typed, lit, near } = follow(snapshot, view.trace ?? view.filterTrace);
  const traced = (node) => 2 * lit.has(node) + near.has(node);
  const wanted = (queue) =>
    traced(queue) || (view.selected ? queue === view.selected : view.keeps(queue));
  const urgent = (queue) => queue.troubles.length > 0 && queue.depth + queue.dead > 0;

  // Totals rank the nodes, since rates would reshuffle them every second.
  const queues = ranked(snapshot.queues.filter(wanted), traced, urgent, (queue) => queue.enqueued)
    .slice(0, limit)
    .sort((a, b) => a.observer - b.observer || (a.name < b.name ? -1 : 1));
  const bindings = queues.map((queue) => ranked(queue.patterns, traced, view.keeps));
  const patterns = inTurn(bindings, limit, [...new Set(bindings.flat())].filter(traced));

  const busiest = (topics) => ranked(topics.filter(view.keeps), (topic) => topic.published);
  const lost =
    view.selected && !view.selected.catcher ? [] : snapshot.topics.filter((topic) => !topic.routed);
  const unrouted = ranked(busiest(lost), (topic) => topic.series.rate("published") > 0);
  const first = [typed ?? [], unrouted.slice(0, Math.ceil(limit / 4))].flat();
  const topics = inTurn(
    [...patterns.map((pattern) => busiest(pattern.topics)), unrouted],
    limit,
    first,
  );

  const middle = beside(patterns, queues, (pattern) => pattern.queues);
  const routes = (topic) => topic.patterns.filter((pattern) => pattern.routes);
  return { topics: beside(topics, middle, routes), patterns: middle, queues, typed, lit, near };
}
