// The tree of snapshots and forks, beside what can be done at the chosen point.

import { actionButtons, askToRollBack, askToStartFrom } from "./actions.js";
import { call, list, url } from "./api.js";
import { ask } from "./dialogs.js";
import { showDiff } from "./diff.js";
import { h, render } from "./dom.js";
import { bytes, nameOf, size, visible } from "./format.js";
import { lineage } from "./lineage.js";
import { poll, refresh } from "./live.js";
import { tree } from "./tree.js";
import { badge, button, code, empty, facts, heading, sandboxLink, when } from "./widgets.js";

/** @typedef {import("./lineage.js").Point} Point */

/** @param {Snapshot} snapshot */
function askToDelete(snapshot) {
  ask({
    title: `Delete the snapshot ${nameOf(snapshot)}?`,
    verb: "Delete",
    destroys: true,
    content: h("p", {}, "Nothing can go back to it afterwards. What started from it stays."),
    act: () => call("DELETE", url`/v1/snapshots/${snapshot.id}`).then(refresh),
  });
}

/** @param {Snapshot} snapshot @param {Sandbox} [subject] what a rollback or a diff acts on */
const snapshotDetails = (snapshot, subject) => [
  h("h2", {}, nameOf(snapshot)),
  facts([
    ["Snapshot", code(snapshot.id)],
    ["Of", sandboxLink(snapshot.sandbox_id)],
    ["Taken", when(snapshot.created_at)],
    ["Stored", bytes(snapshot.size_bytes)],
  ]),
  h(
    "div",
    { class: "controls", "data-key": snapshot.id },
    subject && button("Roll back", () => askToRollBack(subject, snapshot)),
    subject && button("Diff", () => showDiff(subject, snapshot)),
    button("Fork from here", () => askToStartFrom(snapshot)),
    button("Delete", () => askToDelete(snapshot)),
  ),
];

/** @param {Sandbox} sandbox */
const sandboxDetails = (sandbox) => [
  h("h2", {}, nameOf(sandbox)),
  facts([
    ["Sandbox", sandboxLink(sandbox.id)],
    ["State", badge(sandbox.state)],
    ["Size", size(sandbox.resources)],
    ["Created", when(sandbox.created_at)],
  ]),
  h(
    "div",
    { class: "controls", "data-key": sandbox.id },
    actionButtons(sandbox, ["Snapshot", "Fork"]),
    button("Diff", () => showDiff(sandbox)),
  ),
];

/** @param {Point} point @param {Sandbox} [subject] */
function details(point, subject) {
  if (point.sandbox) return sandboxDetails(point.sandbox);
  if (point.snapshot) return snapshotDetails(point.snapshot, subject);
  if (point.kind === "template")
    return [h("h2", {}, visible(point.template)), h("p", {}, "The template that these started from.")];
  const time = new Date(point.time).toISOString();
  return [
    h("h2", {}, "Fork"),
    facts([
      ["Of", sandboxLink(point.owner)],
      ["Made", when(time)],
    ]),
  ];
}

/** @param {HTMLElement} root @param {AbortSignal} signal @param {string} [member] whose family to show, or else all */
function showTree(root, signal, member) {
  /** @type {Point[]} */
  let points = [];
  let selectedId = member;

  /** @param {Point} point */
  function select(point) {
    selectedId = point.id;
    draw();
    const card = root.querySelector("[role=treeitem][aria-selected=true]");
    if (card instanceof HTMLElement) card.focus();
  }

  function draw() {
    /** @param {string | undefined} id */
    const find = (id) => points.find((each) => each.id === id);
    const selected = find(selectedId) ?? find(member) ?? points.find(({ sandbox }) => sandbox) ?? points[0];
    if (!selected)
      return render(
        root,
        empty("No snapshots or forks yet", h("p", {}, "Snapshot or fork a sandbox, and its tree grows here.")),
      );
    const aside = h(
      "aside",
      { class: "panel padded stack", "aria-label": "Selected" },
      details(selected, find(member ?? selected.owner)?.sandbox),
    );
    render(
      root,
      h(
        "div",
        { class: "beside" },
        h("div", { class: "panel scrolls drawing" }, tree(points, selected, select)),
        aside,
      ),
    );
  }

  poll(signal, async () => {
    const [sandboxes, snapshots] = await Promise.all([list("/v1/sandboxes", signal), list("/v1/snapshots", signal)]);
    const isFirst = !points.length;
    points = lineage(sandboxes, snapshots, member);
    draw();
    if (isFirst) root.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}

/** @param {Tab} tab */
export const showFamily = ({ root, signal, sandbox }) => showTree(root, signal, sandbox().id);

/** @param {View} view */
export function showHistory({ root, signal }) {
  const body = h("div");
  root.append(heading("History"), body);
  showTree(body, signal);
}
