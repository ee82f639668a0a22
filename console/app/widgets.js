// The pieces that several pages are made of.

import { url } from "./api.js";
import { h } from "./dom.js";
import { relative, visible } from "./format.js";
import { complain } from "./notices.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["running", "succeeded", "allowed", "added"],
  bad: ["failed", "denied", "removed"],
  calm: ["paused", "suspended", "changed"],
  plain: ["stopped", "deleted", "cancelled"],
};

/** Any other state is on its way to one of those. @param {string} state */
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone]?.includes(state)) ?? "busy";

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${toneOf(state)}` }, state);

/** @type {WeakSet<EventTarget>} */
const working = new WeakSet();

/**
 * It does not act twice at once, and what goes wrong is shown.
 * @param {string} label @param {() => unknown} act @param {import("./dom.js").Attributes} attributes
 */
export function button(label, act, attributes = {}) {
  /** @param {Event} event */
  async function onclick({ currentTarget }) {
    if (!currentTarget || working.has(currentTarget)) return;
    working.add(currentTarget);
    try {
      await act();
    } catch (error) {
      complain(error);
    } finally {
      working.delete(currentTarget);
    }
  }
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** @param {string} title @param {Child[]} controls */
export const heading = (title, ...controls) =>
  h("header", { class: "heading" }, h("h1", {}, title), h("div", { class: "controls" }, controls));

/** @param {string} title @param {Child[]} rest */
export const empty = (title, ...rest) => h("div", { class: "empty panel" }, h("h2", {}, title), rest);

/** @param {string} label @param {string[]} columns an empty one holds buttons @param {Child} rows */
export function table(label, columns, rows) {
  const head = columns.map((name) => h("th", { scope: "col" }, name || h("span", { class: "unseen" }, "Actions")));
  return h(
    "div",
    { class: "panel scrolls", "data-key": label },
    h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)),
  );
}

/** @param {string | number} key @param {Child[]} cells */
export const row = (key, ...cells) =>
  h(
    "tr",
    { "data-key": key },
    cells.map((cell) => h("td", {}, cell)),
  );

/** @param {Child[]} buttons */
export const rowActions = (...buttons) => h("div", { class: "row-actions" }, buttons);

/** Those with no value are left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @param {string} text */
export const code = (text) => h("code", {}, visible(text));

/** @param {Child[]} children */
export const muted = (...children) => h("span", { class: "muted" }, children);

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

/** @param {string} label @param {number} value @param {number} max @param {string} text */
export const meter = (label, value, max, text) =>
  h("span", { class: "meter" }, h("progress", { "aria-label": label, value, max: max || 1 }), h("span", {}, text));

/** @param {string} id @param {string} text */
export const sandboxLink = (id, text = id) => h("a", { href: url`#/sandboxes/${id}` }, text);

/** @param {string} label @param {string[]} values the first stands for all @param {(value: string) => void} choose */
export function filter(label, values, choose) {
  const options = values.map((text, index) => h("option", { value: index ? text : "" }, text));
  /** @type {HTMLSelectElement} */
  const select = h("select", { "aria-label": label, onchange: () => choose(select.value) }, options);
  return select;
}
