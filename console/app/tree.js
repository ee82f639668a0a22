// Draws a lineage, and lets the arrow keys walk it.

import { h, svg } from "./dom.js";
import { nameOf, relative, visible } from "./format.js";
import { toneOf } from "./widgets.js";

/** @typedef {import("./lineage.js").Point} Point */

const CARD = { width: 152, height: 48 };
const FORK_WIDTH = 52;
const GAP = { x: 32, y: 16 };
const MARGIN = 20;

/** @param {Point} point */
const widthOf = ({ kind }) => (kind === "fork" ? FORK_WIDTH : kind === "sandbox" ? CARD.width + 48 : CARD.width - 24);

/** @param {Point} point @returns {number} */
const leftOf = ({ parent }) => (parent ? leftOf(parent) + widthOf(parent) + GAP.x : MARGIN);

/** @param {Point} point */
const topOf = ({ row }) => MARGIN + row * (CARD.height + GAP.y);

/** @param {Point} point @param {boolean} isLit */
function edge(point, isLit) {
  if (!point.parent) return null;
  const [x, y, parentY] = [leftOf(point), topOf(point) + CARD.height / 2, topOf(point.parent) + CARD.height / 2];
  const bend = GAP.x / 2;
  const turn = y === parentY ? "" : `q${bend},0 ${bend},${bend} V${y - bend} q0,${bend} ${bend},${bend}`;
  return svg("path", { class: isLit ? "edge lit" : "edge", d: `M${x - GAP.x},${parentY} ${turn} H${x}` });
}

/** @param {Point} point */
function captionOf({ kind, sandbox, snapshot, template }) {
  if (sandbox) return [nameOf(sandbox), sandbox.state];
  if (snapshot) return [nameOf(snapshot), relative(snapshot.created_at)];
  return kind === "fork" ? ["fork"] : [visible(template), "template"];
}

/** @param {Point} point @param {boolean} isSelected @param {(point: Point) => void} select */
function card(point, isSelected, select) {
  const [title, note] = captionOf(point);
  const attributes = {
    class: `point ${point.kind} ${point.sandbox ? toneOf(point.sandbox.state) : ""}`,
    role: "treeitem",
    title,
    tabindex: isSelected ? 0 : -1,
    "aria-label": point.kind === "fork" ? "fork" : `${point.kind} ${title}`,
    "aria-level": point.column + 1,
    "aria-selected": String(isSelected),
    "data-point": point.id,
    onclick: () => select(point),
  };
  const box = {
    "data-key": point.id,
    role: "none",
    x: leftOf(point),
    y: topOf(point),
    width: widthOf(point),
    height: CARD.height,
  };
  return svg("foreignObject", box, h("div", attributes, h("strong", {}, title), note && h("small", {}, note)));
}

/** @param {Point[]} points @param {Point} from @param {string} key */
function neighbour(points, from, key) {
  /** @param {number} row */
  const nearestIn = (row) =>
    points
      .filter((each) => each.row === row)
      .sort((a, b) => Math.abs(a.column - from.column) - Math.abs(b.column - from.column))[0];
  const moves = {
    ArrowLeft: from.parent,
    ArrowRight: from.children[0],
    ArrowUp: nearestIn(from.row - 1),
    ArrowDown: nearestIn(from.row + 1),
    Home: points[0],
    End: points.at(-1),
  };
  return Object.entries(moves).find(([name]) => name === key)?.[1];
}

/** @param {Point[]} points @param {Point} selected @param {(point: Point) => void} select */
export function tree(points, selected, select) {
  const lit = new Set();
  for (let each = /** @type {Point | undefined} */ (selected); each; each = each.parent) lit.add(each);

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const next = event.altKey ? undefined : neighbour(points, selected, event.key);
    if (!next) return;
    event.preventDefault();
    select(next);
  }

  const width = Math.max(...points.map((each) => leftOf(each) + widthOf(each))) + MARGIN;
  const height = Math.max(...points.map(topOf)) + CARD.height + MARGIN;
  const edges = [false, true].map((isLit) =>
    points.filter((each) => lit.has(each) === isLit).map((each) => edge(each, isLit)),
  );
  return svg(
    "svg",
    { role: "tree", "aria-label": "Snapshots and forks", width, height, onkeydown },
    svg("g", { "aria-hidden": "true" }, edges),
    points.map((each) => card(each, each === selected, select)),
  );
}
