// Changes to a sandbox's files. None replaces a file without asking.

import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";
import { counted, visible } from "./format.js";
import { pathIn } from "./guest-files.js";
import { during, tell } from "./notices.js";

/** @typedef {{files: import("./guest-files.js").GuestFiles, directory: string, reload: () => unknown}} Place */

const DOWNLOAD_START_TIME = 60 * 1000;

/** @param {Place} place @param {string} name */
async function freePath({ files, directory }, name) {
  if (name.includes("/")) throw new Error("a name cannot have a slash");
  if (await files.exists(pathIn(directory, name))) throw new Error(`there is a "${name}" here already`);
  return pathIn(directory, name);
}

/** @param {Place} place */
export function askForFolder(place) {
  ask({
    title: "New folder",
    verb: "Create",
    content: field("Name", "name", { required: true }),
    act: async (value) => place.files.ask("mkdir", { path: await freePath(place, value("name")) }).then(place.reload),
  });
}

/** @param {Place} place @param {FileEntry} entry */
export function askToRename(place, { name, path }) {
  ask({
    title: `Rename ${visible(name)}`,
    verb: "Rename",
    content: field("Name", "name", { required: true, value: name }),
    async act(value) {
      await place.files.ask("rename", { old_path: path, new_path: await freePath(place, value("name")) });
      await place.reload();
    },
  });
}

/** @param {Place} place @param {FileEntry} entry */
export function askToRemove({ files, reload }, { name, path, file_type }) {
  const recursive = file_type === "directory";
  ask({
    title: `Delete ${visible(name)}?`,
    verb: "Delete",
    destroys: true,
    content: h("p", {}, recursive ? "The folder goes with all that is in it." : "The file is gone for good."),
    act: () => files.ask("remove", { path, recursive }).then(reload),
  });
}

/** @param {Place} place @param {File[]} chosen */
export async function upload({ files, directory, reload }, chosen) {
  async function act() {
    try {
      for (const file of chosen) {
        await during(`Uploading ${visible(file.name)}…`, files.write(pathIn(directory, file.name), file));
      }
      tell(`Uploaded ${counted(chosen.length, "file")}`);
    } finally {
      await reload();
    }
  }

  const taken = [];
  for (const { name } of chosen) {
    if (await files.exists(pathIn(directory, name))) taken.push(visible(name));
  }
  if (!taken.length) return act();
  const content = h("p", {}, `Here already: ${taken.join(", ")}`);
  ask({ title: `Replace ${counted(taken.length, "file")}?`, verb: "Replace", destroys: true, content, act });
}

/** @param {Place["files"]} files @param {FileEntry} entry */
export async function download(files, { name, path }) {
  const href = URL.createObjectURL(await during(`Downloading ${visible(name)}…`, files.read(path)));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_TIME);
}
