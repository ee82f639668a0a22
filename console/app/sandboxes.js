// The list of sandboxes.

import { actionButtons, askToCreate } from "./actions.js";
import { list } from "./api.js";
import { h, render } from "./dom.js";
import { bytes, counted, nameOf, size, visible } from "./format.js";
import { poll } from "./live.js";
import { cpuText, readingsOf, readUsage } from "./usage.js";
import {
  badge,
  button,
  code,
  empty,
  filter,
  heading,
  meter,
  muted,
  row,
  rowActions,
  sandboxLink,
  table,
  when,
} from "./widgets.js";

const ROWS_AT_A_TIME = 50;
const COLUMNS = ["Sandbox", "State", "Template", "CPU", "Memory", "Disk", "Created", ""];
const STATES = ["Any state", "running", "paused", "suspended", "stopped", "failed"];

/** @param {Sandbox} sandbox */
function sandboxRow(sandbox) {
  const use = readingsOf(sandbox).at(-1);
  const note = sandbox.name ? sandbox.id : sandbox.parent_id && `fork of ${sandbox.parent_id}`;
  return row(
    sandbox.id,
    [sandboxLink(sandbox.id, nameOf(sandbox)), h("small", {}, note)],
    badge(sandbox.state),
    [visible(sandbox.template), h("small", {}, size(sandbox.resources))],
    use ? meter("CPU", use.cpu ?? 0, 1, cpuText(use)) : muted("–"),
    use ? meter("Memory", use.memory_current, use.memory_max, bytes(use.memory_current)) : muted("–"),
    use ? meter("Disk", use.disk_current, use.disk_max, bytes(use.disk_current)) : muted("–"),
    when(sandbox.created_at),
    rowActions(actionButtons(sandbox, ["Wake", "Start", "Suspend", "Delete"])),
  );
}

/** @param {Sandbox} sandbox @param {string} text */
function mentions({ id, name, template, metadata }, text) {
  const pairs = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
  return [id, name, template, ...pairs].some((each) => each?.toLowerCase().includes(text));
}

/** @param {Sandbox[]} sandboxes */
function summary(sandboxes) {
  const states = [...Map.groupBy(sandboxes, ({ state }) => state)].sort(([a], [b]) => a.localeCompare(b));
  return `${counted(sandboxes.length, "sandbox", "sandboxes")}: ${states.map(([state, { length }]) => `${length} ${state}`).join(", ")}`;
}

/** @param {View} view */
export function showSandboxes({ root, signal, info }) {
  /** @type {Sandbox[] | null} */
  let all = null;
  let state = "";
  let limit = ROWS_AT_A_TIME;
  const body = h("div", { class: "stack" });
  const search = h("input", {
    type: "search",
    placeholder: "Name, id or metadata",
    "aria-label": "Filter",
    "aria-keyshortcuts": "/",
    oninput: draw,
  });

  function matching() {
    const text = search.value.trim().toLowerCase();
    return (all ?? []).filter((sandbox) => (!state || sandbox.state === state) && mentions(sandbox, text));
  }

  function showMore() {
    limit += ROWS_AT_A_TIME;
    draw();
  }

  /** @param {string} chosen */
  function chooseState(chosen) {
    state = chosen;
    draw();
  }

  function draw() {
    if (!all) return;
    if (!all.length)
      return render(body, empty("No sandboxes yet", h("p", {}, "Make one here, or with ", code("berth create"), ".")));
    const found = matching();
    render(
      body,
      found.length ? table("Sandboxes", COLUMNS, found.slice(0, limit).map(sandboxRow)) : empty("No sandbox matches"),
      h("div", { class: "controls" }, muted(summary(all)), found.length > limit && button("Show more", showMore)),
    );
  }

  const create = button("New sandbox", () => askToCreate(info), { class: "primary", "aria-keyshortcuts": "n" });
  root.append(heading("Sandboxes", search, filter("State", STATES, chooseState), create), body);
  poll(signal, async () => {
    all = await list("/v1/sandboxes", signal);
    draw();
  });
  // Apart from the list, so that a guest which is slow to answer does not hold that up.
  poll(signal, async () => {
    await readUsage(matching().slice(0, limit), signal);
    draw();
  });
}
