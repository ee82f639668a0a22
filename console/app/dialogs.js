// Modal dialogs. The browser keeps the focus inside, closes them on Escape, and gives the focus back.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { complain } from "./notices.js";

/** @param {string} title @param {Child[]} content */
function open(title, ...content) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", {}, title), content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @param {string} title @param {Child[]} content */
export function inform(title, ...content) {
  const close = h("button", { autofocus: true, onclick: () => dialog.close() }, "Close");
  const dialog = open(title, content, h("footer", {}, close));
}

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} content
 * @property {string} verb
 * @property {boolean} [destroys] then Enter alone does not agree
 * @property {(field: (name: string) => string) => Promise<unknown>} act
 */

/** If the action fails, the dialog says why and keeps what was typed. @param {Question} question */
export function ask({ title, content, verb, destroys = false, act }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = h("button", { class: destroys ? "danger" : "primary" }, verb);
  const cancel = h("button", { type: "button", autofocus: destroys, onclick: () => dialog.close() }, "Cancel");
  const form = h("form", { onsubmit }, content, problem, h("footer", {}, cancel, submit));
  const dialog = open(title, form);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    const values = new FormData(form);
    submit.ariaBusy = "true";
    problem.textContent = "";
    cancel.textContent = "Hide";
    try {
      await act((name) => String(values.get(name) ?? ""));
      dialog.close();
    } catch (error) {
      if (dialog.open) problem.textContent = sentence(error);
      else complain(error);
    }
    submit.ariaBusy = null;
    cancel.textContent = "Cancel";
  }
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const labelled = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @param {string} label @param {string} name @param {import("./dom.js").Attributes} attributes @param {string} [hint] */
export const field = (label, name, attributes = {}, hint = undefined) =>
  labelled(label, h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }), hint);

/** @param {string} label @param {string} name @param {string[]} values @param {string} chosen */
export function choice(label, name, values, chosen) {
  const options = values.map((value) => h("option", { value, selected: value === chosen }, value));
  return labelled(label, h("select", { name }, options));
}

/** The words of a list that was typed with commas or spaces. @param {string} text */
export const wordsOf = (text) => text.split(/[\s,]+/).filter(Boolean);
