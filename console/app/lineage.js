// Works out the tree of snapshots, forks and sandboxes from their records, and gives each a place. It has no I/O.
//
// A sandbox's life is a line: its snapshots and the moments at which it was forked, in order, and then the sandbox as
// it is now. Each record names the snapshot that it descends from. Where that is not the one before it in the line, the
// sandbox was rolled back or started from there, and the line goes on from that snapshot.

/**
 * @typedef {object} Point
 * @property {"template" | "snapshot" | "fork" | "sandbox"} kind
 * @property {string} id
 * @property {string} template
 * @property {string} owner the sandbox in whose line it is
 * @property {string | null} origin
 * @property {number} time
 * @property {Sandbox} [sandbox]
 * @property {Snapshot} [snapshot]
 * @property {Point} [parent]
 * @property {Point[]} children
 * @property {number} column
 * @property {number} row
 */

/** @param {Point["kind"]} kind @param {string} id @param {Partial<Point>} more @returns {Point} */
const point = (kind, id, more) => ({
  kind,
  id,
  template: "",
  owner: "",
  origin: null,
  time: 0,
  children: [],
  column: 0,
  row: 0,
  ...more,
});

/** Forks of one request are made within this many milliseconds, and share a point. */
const SAME_FORK = 1000;

/** Each sandbox's line, by its id; also of those that are gone. @param {Sandbox[]} sandboxes @param {Snapshot[]} snapshots */
function linesOf(sandboxes, snapshots) {
  const points = snapshots.map((snapshot) => {
    const { id, template, sandbox_id: owner, origin_snapshot_id: origin } = snapshot;
    return point("snapshot", id, { snapshot, template, owner, origin, time: Date.parse(snapshot.created_at) });
  });
  for (const sandbox of sandboxes) {
    const { id, template, parent_id, origin_snapshot_id: origin } = sandbox;
    points.push(point("sandbox", id, { sandbox, template, owner: id, origin, time: Number.MAX_VALUE }));
    if (parent_id)
      points.push(point("fork", `fork-${id}`, { template, owner: parent_id, time: Date.parse(sandbox.created_at) }));
  }
  return Map.groupBy(
    points.sort((a, b) => a.time - b.time),
    ({ owner }) => owner,
  );
}

class Forest {
  /** @type {Map<string, Point>} */
  points = new Map();
  /** @type {Point[]} */
  roots = [];

  /** @param {Sandbox[]} sandboxes @param {Snapshot[]} snapshots */
  constructor(sandboxes, snapshots) {
    this.lines = linesOf(sandboxes, snapshots);
    for (const each of [...this.lines.values()].flat()) this.points.set(each.id, each);
    // A fork's line starts in its parent's, which is older.
    const born = new Map(sandboxes.map(({ id, created_at }) => [id, Date.parse(created_at)]));
    for (const owner of [...this.lines.keys()].sort((a, b) => (born.get(a) ?? 0) - (born.get(b) ?? 0)))
      this.#join(owner);
  }

  /** @param {string} template */
  #rootOf(template) {
    const id = `template-${template}`;
    if (!this.points.has(id)) this.roots.push(point("template", id, { template }));
    const root = this.points.get(id) ?? /** @type {Point} */ (this.roots.at(-1));
    this.points.set(id, root);
    return root;
  }

  /**
   * A fork keeps no record of its parent's origin then, but starts with it. That shows whether a rollback of the
   * parent came before the fork or after.
   * @param {Point} fork @param {Point[]} rest of the parent's line @param {string | null} before
   */
  #originAt(fork, rest, before) {
    const inherited =
      this.lines.get(fork.id.slice("fork-".length))?.find(({ kind }) => kind !== "fork")?.origin ?? null;
    const after = rest.find(({ kind }) => kind !== "fork");
    return (after ? after.origin === inherited : !before) ? inherited : before;
  }

  /** @param {string} owner */
  #join(owner) {
    const line = this.lines.get(owner) ?? [];
    let last = this.points.get(`fork-${owner}`);
    let origin = last?.origin ?? null;

    for (const [index, next] of line.entries()) {
      if (next.kind === "fork") next.origin = this.#originAt(next, line.slice(index + 1), origin);
      if (next.origin !== origin) last = this.points.get(next.origin ?? "") ?? last;
      origin = next.kind === "snapshot" ? next.id : next.origin;
      if (next.kind === "fork" && last?.kind === "fork" && last.owner === owner && next.time - last.time < SAME_FORK) {
        this.points.set(next.id, last);
        continue;
      }
      next.parent = last ?? this.#rootOf(next.template);
      next.parent.children.push(next);
      last = next;
    }
  }
}

/** A fork from which only one line goes on is no branch, so that line takes its place. @param {Point} parent */
function dropIdleForks(parent) {
  parent.children = parent.children.flatMap((child) => {
    dropIdleForks(child);
    return child.kind === "fork" && child.children.length < 2 ? child.children : [child];
  });
  for (const child of parent.children) child.parent = parent;
}

/** @param {Point} top @returns {Point[]} */
const below = (top) => [top, ...top.children.flatMap(below)];

/** A sandbox's own line goes straight on, and others branch off below. @param {Point[]} roots */
function place(roots) {
  let rows = 0;
  /** @param {Point} each @param {number} column */
  function visit(each, column) {
    Object.assign(each, { column, row: rows });
    const isOwn = (/** @type {Point} */ child) => Number(child.owner === each.owner);
    each.children.sort((a, b) => isOwn(b) - isOwn(a));
    for (const child of each.children) visit(child, column + 1);
    if (!each.children.length) rows++;
  }
  for (const root of roots) visit(root, 0);
}

/**
 * The family of one sandbox; or with none, every family that has a snapshot or a fork.
 * @param {Sandbox[]} sandboxes @param {Snapshot[]} snapshots @param {string} [member]
 * @returns {Point[]} each before those below it
 */
export function lineage(sandboxes, snapshots, member) {
  const { roots } = new Forest(sandboxes, snapshots);
  /** @param {Point} first */
  const isWanted = (first) => (member ? below(first).some(({ owner }) => owner === member) : first.kind !== "sandbox");
  for (const root of roots) {
    dropIdleForks(root);
    root.children = root.children.filter(isWanted);
  }
  const wanted = roots.filter(({ children }) => children.length);
  place(wanted);
  return wanted.flatMap(below);
}
