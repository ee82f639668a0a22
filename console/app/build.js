// One build, and its log as it is written.

import { askToCreate } from "./actions.js";
import { call, get, isMissing, url } from "./api.js";
import { h, render } from "./dom.js";
import { bytes, duration, visibleLines } from "./format.js";
import { follow, poll, refresh } from "./live.js";
import { badge, button, empty } from "./widgets.js";

const LINES_KEPT = 10000;
/** The log follows its end while the reader is within this many pixels of it. */
const NEAR_THE_END = 40;
// eslint-disable-next-line no-control-regex -- a terminal's colours and cursor movements
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @param {Build} build */
export const buildTime = ({ started_at, completed_at }) =>
  started_at && duration((completed_at ? Date.parse(completed_at) : Date.now()) - Date.parse(started_at));

/** Of a line that was written over, only what a terminal would be left with. @param {BuildEntry} entry */
function logLine({ level, message, done_bytes, total_bytes }) {
  const text = message
    .replace(TERMINAL_CODES, "")
    .replace(/\r+$/, "")
    .replace(/^.*\r(?!\n)/gm, "");
  const progress =
    done_bytes === undefined ? "" : `: ${bytes(done_bytes)}${total_bytes ? ` of ${bytes(total_bytes)}` : ""}`;
  return h("div", { class: level }, visibleLines(text) + progress || " ");
}

/** @param {HTMLElement} log @param {BuildEntry[]} entries */
function append(log, entries) {
  const follows = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END;
  log.append(...entries.map(logLine));
  for (let extra = log.childElementCount - LINES_KEPT; extra > 0; extra--) log.firstChild?.remove();
  if (follows) log.scrollTop = log.scrollHeight;
}

/** @param {Build} build @param {Info} info */
function top(build, info) {
  const cancel = () => call("POST", url`/v1/builds/${build.id}:cancel`).then(refresh);
  const create = () => askToCreate(info, build.template.replace(/:latest$/, ""));
  const title = h("div", { class: "title" }, h("h1", {}, build.template), badge(build.state));
  return [
    h(
      "header",
      { class: "heading" },
      h("div", {}, title, h("small", {}, [build.id, buildTime(build)].filter(Boolean).join(" · "))),
      !build.completed_at && button("Cancel build", cancel, { "data-key": "cancel" }),
      build.state === "succeeded" && button("New sandbox", create, { class: "primary", "aria-keyshortcuts": "n" }),
    ),
    build.error && h("p", { class: "problem", role: "alert" }, visibleLines(build.error.message)),
  ];
}

/** @param {View} view */
export function showBuild({ root, signal, parts: [id = ""], info }) {
  const path = url`/v1/builds/${id}`;
  const head = h("div", { class: "stack" });
  const log = h("div", { class: "panel padded log", role: "log", "aria-label": "Build log", tabindex: 0 });

  root.append(head);
  poll(signal, async () => {
    const build = await get(path, signal).catch((error) => (isMissing(error) ? null : Promise.reject(error)));
    render(head, build ? top(build, info) : empty("There is no such build"));
    if (!build || log.isConnected) return;
    root.append(log);
    void follow(`${path}/log`, signal, (/** @type {BuildEntry[]} */ entries) => append(log, entries)).then(refresh);
  });
}
