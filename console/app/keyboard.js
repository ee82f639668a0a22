// Keys for what the mouse does. A control names its own key in aria-keyshortcuts.

import { inform } from "./dialogs.js";
import { h } from "./dom.js";
import { facts } from "./widgets.js";

/** @type {[string, string][]} */
const HELP = [
  ["s h t p", "Go to sandboxes, history, templates or pools"],
  ["1 2 3 4 5", "Go to a tab of a sandbox"],
  ["j k", "Next or previous row"],
  ["← ↑ → ↓", "Move in the tree of snapshots"],
  ["n", "New sandbox, build or pool"],
  ["/", "Filter the sandboxes"],
  ["d", "Light or dark"],
  ["Shift+F6", "Leave the terminal"],
  ["Esc", "Close a dialog, or leave a field"],
  ["?", "This list"],
];

export function showKeys() {
  /** @param {string} keys */
  const caps = (keys) =>
    h(
      "span",
      {},
      keys.split(" ").map((key) => h("kbd", {}, key)),
    );
  inform("Shortcuts", facts(HELP.map(([keys, meaning]) => [meaning, caps(keys)])));
}

/** @param {number} step */
function moveInRows(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a, button)")];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const target = rows[current < 0 ? 0 : current + step]?.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus();
}

/** @param {KeyboardEvent} event */
export function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select, textarea")) {
    if (event.key === "Escape" && !event.defaultPrevented) document.querySelector("main")?.focus();
    return;
  }

  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (event.key === "j" || event.key === "k") moveInRows(event.key === "j" ? 1 : -1);
  else if (control instanceof HTMLInputElement) control.focus();
  else if (control instanceof HTMLElement) control.click();
  else return;
  event.preventDefault();
}
