import assert from "node:assert/strict";
import test from "node:test";

import { lineage } from "../app/lineage.js";

/** Keeps records as the server does. Each step takes a minute. */
class Server {
  sandboxes = new Map();
  snapshots = new Map();
  #minute = 0;

  #record(id, origin_snapshot_id, more) {
    return {
      id,
      template: "base",
      origin_snapshot_id,
      created_at: new Date(this.#minute * 60000).toISOString(),
      ...more,
    };
  }

  create(id, snapshot = null) {
    this.#minute++;
    this.sandboxes.set(id, this.#record(id, snapshot, { parent_id: null }));
    return this;
  }

  snapshot(sandbox_id, id) {
    this.#minute++;
    this.snapshots.set(id, this.#record(id, this.sandboxes.get(sandbox_id).origin_snapshot_id, { sandbox_id }));
    return this.rollBack(sandbox_id, id);
  }

  fork(parent_id, ...ids) {
    this.#minute++;
    const origin = this.sandboxes.get(parent_id).origin_snapshot_id;
    for (const id of ids) this.sandboxes.set(id, this.#record(id, origin, { parent_id }));
    return this;
  }

  rollBack(id, snapshot) {
    this.sandboxes.get(id).origin_snapshot_id = snapshot;
    return this;
  }

  delete(id) {
    assert(this.sandboxes.delete(id) || this.snapshots.delete(id));
    return this;
  }

  /** Such as "base(one(A B))". */
  tree(member) {
    const points = lineage([...this.sandboxes.values()], [...this.snapshots.values()], member);
    assert.equal(new Set(points.map(({ row, column }) => `${row} ${column}`)).size, points.length);
    const text = ({ kind, id, template }) => ({ template, fork: "fork" })[kind] ?? id;
    const all = (point) => text(point) + (point.children.length ? `(${point.children.map(all).join(" ")})` : "");
    return points
      .filter(({ parent }) => !parent)
      .map(all)
      .join(" ");
  }
}

const withTwoSnapshots = () => new Server().create("A").snapshot("A", "one").snapshot("A", "two");

test("a sandbox with no history shows only in its own tree", () => {
  const server = withTwoSnapshots().create("B");
  assert.equal(server.tree(), "base(one(two(A)))");
  assert.equal(server.tree("B"), "base(B)");
  assert.equal(server.tree("absent"), "");
});

test("a rollback leaves a branch behind", () => {
  assert.equal(withTwoSnapshots().rollBack("A", "one").snapshot("A", "three").tree(), "base(one(two three(A)))");
});

test("a fork branches off where it was made, not where its parent is now", () => {
  const server = new Server().create("A").snapshot("A", "one").fork("A", "B", "C").snapshot("A", "two").fork("B", "D");
  assert.equal(server.tree("D"), "base(one(fork(two(A) fork(B D) C)))");
});

test("a fork and a rollback are told apart in either order", () => {
  assert.equal(withTwoSnapshots().rollBack("A", "one").fork("A", "B").tree(), "base(one(two fork(A B)))");
  assert.equal(withTwoSnapshots().fork("A", "B").rollBack("A", "one").tree(), "base(one(two(B) A))");
  assert.equal(withTwoSnapshots().fork("A", "B").rollBack("B", "one").tree(), "base(one(two(A) B))");
});

test("a sandbox that started from a snapshot is in its family", () => {
  assert.equal(withTwoSnapshots().create("B", "one").tree("B"), "base(one(two(A) B))");
});

test("what descends from something deleted stays", () => {
  assert.equal(withTwoSnapshots().delete("one").tree(), "base(two(A))");
  assert.equal(withTwoSnapshots().delete("two").tree(), "base(one(A))");
  assert.equal(withTwoSnapshots().fork("A", "B", "C").delete("A").tree("B"), "base(one(two(fork(B C))))");
  const orphans = new Server().create("A").fork("A", "B").fork("B", "C", "D").delete("B");
  assert.equal(orphans.tree("C"), "base(fork(C D))");
});

test("every record shows once, whatever was done", () => {
  let seed = 1;
  const pick = (items) => items[(seed = (seed * 48271) % 2147483647) % items.length];
  for (let round = 0; round < 200; round++) {
    const server = new Server();
    for (let step = 0; step < 25; step++) {
      const [id, sandbox, snapshot] = [
        `n${step}`,
        pick([...server.sandboxes.keys()]),
        pick([...server.snapshots.keys()]),
      ];
      const withSandbox = [
        () => server.snapshot(sandbox, id),
        () => server.fork(sandbox, id),
        () => server.delete(sandbox),
      ];
      const withBoth = [() => server.rollBack(sandbox, snapshot), () => server.delete(snapshot), ...withSandbox];
      pick([
        () => server.create(id, snapshot),
        ...(sandbox ? withSandbox : []),
        ...(sandbox && snapshot ? withBoth : []),
      ])();
    }
    for (const id of server.sandboxes.keys())
      assert.equal(
        server
          .tree(id)
          .split(/\W/)
          .filter((word) => word === id).length,
        1,
      );
    for (const id of server.snapshots.keys())
      assert.equal(
        server
          .tree()
          .split(/\W/)
          .filter((word) => word === id).length,
        1,
      );
  }
});
