// One sandbox: its heading, and a tab below it.

import { actionButtons } from "./actions.js";
import { get, isMissing, url } from "./api.js";
import { h, render } from "./dom.js";
import { showFiles } from "./files.js";
import { nameOf, size, visible } from "./format.js";
import { showFamily } from "./history.js";
import { poll } from "./live.js";
import { showNetwork } from "./network.js";
import { showOverview } from "./overview.js";
import { showTerminal } from "./terminal.js";
import { badge, empty } from "./widgets.js";

/** A tab that visits the guest would wake it, so it waits until the user has. */
const OVERVIEW = { name: "Overview", show: showOverview, visits: false };
const TABS = [
  OVERVIEW,
  { name: "Terminal", show: showTerminal, visits: true },
  { name: "Files", show: showFiles, visits: true },
  { name: "History", show: showFamily, visits: false },
  { name: "Network", show: showNetwork, visits: false },
];

/**
 * The one that was shown last since signing in, so that a change of tab does not start from nothing.
 * @type {WeakMap<Info, Sandbox | undefined>}
 */
const shownLast = new WeakMap();

/** @param {Sandbox} sandbox @param {string} current */
function top(sandbox, current) {
  const links = TABS.map(({ name }, index) => {
    const href = url`#/sandboxes/${sandbox.id}/${name.toLowerCase()}`;
    return h("a", { href, "aria-keyshortcuts": index + 1, "aria-current": name === current && "page" }, name);
  });
  const about = [sandbox.name && sandbox.id, visible(sandbox.template), size(sandbox.resources)].filter(Boolean);
  return [
    h(
      "header",
      { class: "heading" },
      h(
        "div",
        {},
        h("div", { class: "title" }, h("h1", {}, nameOf(sandbox)), badge(sandbox.state)),
        h("small", {}, about.join(" · ")),
      ),
      h("div", { class: "controls" }, actionButtons(sandbox)),
    ),
    h("nav", { class: "tabs", "aria-label": "Tabs" }, links),
  ];
}

/** @param {Sandbox} sandbox */
const notRunning = (sandbox) =>
  empty(
    `This sandbox is ${sandbox.state}`,
    h("p", {}, "This tab opens once it runs."),
    actionButtons(sandbox, ["Wake", "Start"]),
  );

/** @param {View} view */
export function showSandbox(view) {
  const [id = "", tabName] = view.parts;
  const tab = TABS.find(({ name }) => name.toLowerCase() === tabName) ?? OVERVIEW;
  const head = h("div");
  const body = h("div", { class: "stack grows" });
  /** @type {{sandbox: Sandbox, stop: AbortController, listeners: (() => void)[]} | null} */
  let opened = null;

  /** @param {Sandbox} sandbox */
  function openTab(sandbox) {
    const state = (opened = { sandbox, stop: new AbortController(), listeners: /** @type {(() => void)[]} */ ([]) });
    const signal = AbortSignal.any([view.signal, state.stop.signal]);
    body.replaceChildren();
    tab.show({
      ...view,
      root: body,
      signal,
      sandbox: () => state.sandbox,
      onRead: (listener) => state.listeners.push(listener),
    });
  }

  /** @param {Child} instead */
  function closeTab(instead) {
    if (opened) body.replaceChildren();
    opened?.stop.abort();
    opened = null;
    render(body, instead);
  }

  /** @param {Sandbox | undefined} sandbox */
  function draw(sandbox) {
    shownLast.set(view.info, sandbox);
    render(head, sandbox && top(sandbox, tab.name));
    if (!sandbox) return closeTab(empty("There is no such sandbox", h("p", {}, "It may have been deleted.")));
    document.title = `${nameOf(sandbox)} · Berth`;
    if (tab.visits && sandbox.state !== "running") return closeTab(notRunning(sandbox));
    if (!opened) return openTab(sandbox);
    opened.sandbox = sandbox;
    for (const listener of opened.listeners) listener();
  }

  const recent = shownLast.get(view.info);
  view.root.append(head, body);
  if (recent?.id === id && tab.visits) render(head, top(recent, tab.name));
  else if (recent?.id === id) draw(recent);
  poll(view.signal, async () => {
    const read = get(url`/v1/sandboxes/${id}`, view.signal);
    draw(await read.catch((error) => (isMissing(error) ? undefined : Promise.reject(error))));
  });
}
