// Shows a file: as text, or as pixels. A page or an SVG is only ever its source.

import { h } from "./dom.js";
import { bytes, visibleLines } from "./format.js";
import { empty } from "./widgets.js";

const TEXT_MAX = 256 * 1024;
const PICTURE_MAX = 16 * 1024 * 1024;
const PICTURE_NAME = /\.(png|jpe?g|gif|webp|bmp)$/i;

/** @param {Blob} content @param {string} name */
async function picture(content, name) {
  const bitmap = await createImageBitmap(content).catch(() => null);
  if (!bitmap) return null;
  const canvas = h("canvas", { width: bitmap.width, height: bitmap.height, role: "img", "aria-label": name });
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  return h("div", { class: "panel padded picture" }, canvas);
}

/** UTF-8, unless a byte order mark says otherwise. @param {Uint8Array} data */
function textOf(data) {
  const mark = data.subarray(0, 2).join();
  return new TextDecoder(mark === "255,254" ? "utf-16le" : mark === "254,255" ? "utf-16be" : "utf-8").decode(data);
}

/** @param {import("./guest-files.js").GuestFiles} files @param {FileEntry} entry @param {AbortSignal} signal */
export async function preview(files, { name, path, size_bytes }, signal) {
  const isPicture = PICTURE_NAME.test(name) && size_bytes <= PICTURE_MAX;
  const content = await files.read(path, { length: isPicture ? PICTURE_MAX : TEXT_MAX + 1, signal });
  const drawn = isPicture && (await picture(content, name));
  if (drawn) return drawn;

  const text = textOf(new Uint8Array(await content.slice(0, TEXT_MAX).arrayBuffer()));
  if (!text) return empty("This file is empty");
  if (text.includes("\0"))
    return empty("This file is not text", h("p", {}, `Download it to see its ${bytes(size_bytes)}.`));
  return [
    content.size > TEXT_MAX &&
      h("p", { class: "banner" }, `These are its first ${bytes(TEXT_MAX)}. Download it for the rest.`),
    h("pre", { class: "panel padded", tabindex: 0, "aria-label": "Content" }, visibleLines(text)),
  ];
}
