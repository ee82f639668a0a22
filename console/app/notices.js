// Messages in the corner of the page.

import { h } from "./dom.js";
import { sentence } from "./format.js";

const NOTICE_TIME = 4000;
const NOTICES_MAX = 4;

const area = /** @type {HTMLElement} */ (document.getElementById("notices"));
const trouble = h("div", { class: "notice warning" });
let troubleTimer = 0;

/** @param {HTMLElement} notice */
function show(notice) {
  area.append(notice);
  if (area.children.length > NOTICES_MAX) area.firstChild?.remove();
}

/** @param {string} text */
export function tell(text) {
  const notice = h("div", { class: "notice" }, text);
  show(notice);
  setTimeout(() => notice.remove(), NOTICE_TIME);
}

/** Shows the text for as long as the work takes. @template T @param {string} text @param {Promise<T>} work */
export function during(text, work) {
  const notice = h("div", { class: "notice warning" }, text);
  show(notice);
  return work.finally(() => notice.remove());
}

/** It stays until it is dismissed. @param {unknown} error */
export function complain(error) {
  const dismiss = h("button", { class: "quiet", onclick: () => notice.remove() }, "Dismiss");
  /** @type {HTMLElement} */
  const notice = h("div", { class: "notice error", role: "alert" }, h("span", {}, sentence(error)), dismiss);
  show(notice);
}

/** For what is being tried again. It goes unless it happens again in time. @param {unknown} error @param {number} milliseconds */
export function showTrouble(error, milliseconds) {
  const text = `${sentence(error)}. Trying again…`;
  if (trouble.textContent !== text) trouble.textContent = text;
  if (!trouble.isConnected) show(trouble);
  clearTimeout(troubleTimer);
  troubleTimer = setTimeout(() => trouble.remove(), milliseconds);
}

export const clearNotices = () => area.replaceChildren();
