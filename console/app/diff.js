// The files that a sandbox has changed.

import { get, url } from "./api.js";
import { inform } from "./dialogs.js";
import { h, render } from "./dom.js";
import { counted, nameOf, sentence, visible } from "./format.js";
import { GuestFiles } from "./guest-files.js";
import { badge, muted, row, table } from "./widgets.js";

const ROWS_MAX = 1000;

/** @param {Sandbox} sandbox @param {Diff} diff @param {string} text that a path must have */
function changeList(sandbox, { changes, truncated }, text) {
  const files = new GuestFiles(sandbox.id, "");
  const found = changes.filter(({ path }) => path.includes(text));
  const rows = found.slice(0, ROWS_MAX).map(({ path, change, file_type }) => {
    const shown = visible(path) + (file_type === "directory" ? "/" : "");
    return row(
      path,
      badge(change),
      h("code", {}, change === "removed" ? shown : h("a", { href: files.link(path) }, shown)),
    );
  });
  const cut = found.length > ROWS_MAX ? `, of which the first ${ROWS_MAX} are shown` : "";
  return [
    rows.length > 0 && table("Changes", ["Change", "Path"], rows),
    muted(counted(found.length, "change"), cut, truncated && ". There are more than the server lists."),
  ];
}

/** With no snapshot, since its template. @param {Sandbox} sandbox @param {Snapshot} [snapshot] */
export async function showDiff(sandbox, snapshot) {
  const body = h("div", { class: "stack changes" }, muted("Comparing…"));
  const search = h("input", { type: "search", placeholder: "Filter by path", "aria-label": "Filter by path" });
  inform(`Changes in ${nameOf(sandbox)} since ${snapshot ? nameOf(snapshot) : "its template"}`, search, body);
  try {
    const diff = await get(url`/v1/sandboxes/${sandbox.id}/diff` + (snapshot ? url`?snapshot=${snapshot.id}` : ""));
    const draw = () => render(body, changeList(sandbox, diff, search.value));
    search.oninput = draw;
    draw();
  } catch (error) {
    render(body, h("p", { class: "problem", role: "alert" }, sentence(error)));
  }
}
