// The file browser. It reads only when asked, since every read counts as use of the sandbox.

import { h, render } from "./dom.js";
import { askForFolder, askToRemove, askToRename, download, upload } from "./file-actions.js";
import { bytes, sentence, visible } from "./format.js";
import { GuestFiles } from "./guest-files.js";
import { complain } from "./notices.js";
import { preview } from "./preview.js";
import { button, code, empty, muted, row, rowActions, table, when } from "./widgets.js";

/** @typedef {import("./file-actions.js").Place} Place */

const ROWS_AT_A_TIME = 500;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

/** @param {FileEntry} entry */
const isFolder = ({ file_type }) => file_type === "directory";

/** @param {number} mode */
const permissions = (mode) =>
  [..."rwxrwxrwx"].map((letter, index) => (mode & (0o400 >> index) ? letter : "-")).join("");

/** @param {GuestFiles} files @param {string} path */
function breadcrumbs(files, path) {
  const names = path.split("/").filter(Boolean);
  const links = names.map((name, index) =>
    h("a", { href: files.link(`/${names.slice(0, index + 1).join("/")}`) }, visible(name)),
  );
  const top = h("a", { href: files.link("/"), "aria-label": "Root folder" }, "/");
  return h(
    "nav",
    { class: "path", "aria-label": "Path" },
    top,
    links.map((link, index) => [index > 0 && muted("/"), link]),
  );
}

/** @param {Place} place @param {FileEntry} entry */
function entryRow(place, entry) {
  const name = visible(entry.name);
  const isFile = entry.file_type === "file";
  /** @param {string} verb @param {() => unknown} act */
  const action = (verb, act) => button(verb, act, { "aria-label": `${verb} ${name}` });
  return row(
    entry.path,
    [
      h("a", { href: place.files.link(entry.path), class: `entry ${entry.file_type}` }, name),
      entry.symlink_target && muted(` → ${visible(entry.symlink_target)}`),
    ],
    isFile && bytes(entry.size_bytes),
    code(permissions(entry.mode)),
    when(entry.modified_at),
    rowActions(
      isFile && action("Download", () => download(place.files, entry)),
      action("Rename", () => askToRename(place, entry)),
      action("Delete", () => askToRemove(place, entry)),
    ),
  );
}

/** @param {Place} place */
function folderControls(place) {
  /** @param {Event} event */
  function onchange({ target }) {
    if (!(target instanceof HTMLInputElement && target.files?.length)) return;
    upload(place, [...target.files]).catch(complain);
    target.value = "";
  }
  const choose = () => h("input", { type: "file", multiple: true, onchange }).click();
  return [button("New folder", () => askForFolder(place)), button("Upload", choose, { class: "primary" })];
}

/** A link that leads to a folder can be listed; any other is taken for a file. @param {GuestFiles} files @param {FileEntry} entry @param {AbortSignal} signal */
async function entriesOf(files, entry, signal) {
  if (!isFolder(entry) && entry.file_type !== "symlink") return null;
  try {
    /** @type {{entries: FileEntry[]}} */
    const { entries } = await files.ask("list", { path: entry.path }, signal);
    return entries.sort((a, b) => Number(isFolder(b)) - Number(isFolder(a)) || byName(a.name, b.name));
  } catch (error) {
    if (isFolder(entry)) throw error;
    return null;
  }
}

/** @param {Tab} tab */
export function showFiles({ root, signal, query, sandbox }) {
  const files = new GuestFiles(sandbox().id, query.get("user") ?? "");
  const bar = h("div", { class: "heading" });
  const body = h("div", { class: "stack" });
  let path = query.get("path") || ".";
  let limit = ROWS_AT_A_TIME;

  /** @param {Child} controls @param {Child} content */
  function draw(controls, content) {
    const onchange = () => (location.hash = files.link(path, files.user ? "" : "root"));
    const asRoot = h(
      "label",
      { class: "check" },
      h("input", { type: "checkbox", checked: files.user === "root", onchange }),
      "As root",
    );
    render(bar, breadcrumbs(files, path), h("div", { class: "controls" }, asRoot, button("Refresh", reload), controls));
    render(body, content);
  }

  /** @param {FileEntry[]} entries */
  function drawFolder(entries) {
    const place = { files, directory: path, reload };
    const rows = entries.slice(0, limit).map((entry) => entryRow(place, entry));
    const showMore = () => ((limit += ROWS_AT_A_TIME), drawFolder(entries));
    draw(folderControls(place), [
      rows.length ? table("Files", ["Name", "Size", "Mode", "Modified", ""], rows) : empty("This folder is empty"),
      entries.length > limit &&
        h("div", { class: "controls" }, muted(`${limit} of ${entries.length}`), button("Show more", showMore)),
    ]);
  }

  async function load() {
    const entry = await files.stat(path, signal);
    path = entry.path;
    const entries = await entriesOf(files, entry, signal);
    if (entries) return drawFolder(entries);
    if (entry.file_type === "other") return draw(null, empty("This is a device, a pipe or a socket"));
    const content = await preview(files, entry, signal);
    body.replaceChildren();
    draw(
      button("Download", () => download(files, entry), { class: "primary" }),
      content,
    );
  }

  function reload() {
    return load().catch((error) => draw(null, empty("Cannot open this", h("p", {}, sentence(error)))));
  }

  root.append(bar, body);
  void reload();
}
