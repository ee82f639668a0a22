// Asks for a key, and keeps it once the server has taken it.

import { ApiError, call, keepKey } from "./api.js";
import { field } from "./dialogs.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { code } from "./widgets.js";

const LOOPBACK = /^(127\.|\[::1\]$)|(^|\.)localhost$/;

/** @param {string} key */
async function check(key) {
  if (!/^[!-~]+$/.test(key)) throw new Error("that is not a key: a key is one word of ASCII");
  await call("GET", "/v1/info", { key }).catch((error) => {
    throw error instanceof ApiError && error.status === 401 ? new Error("the server does not know that key") : error;
  });
}

/** @param {HTMLElement} root @param {string} reason why the user is here again @param {() => void} onSignedIn */
export function showSignIn(root, reason, onSignedIn) {
  const problem = h("p", { class: "problem", role: "alert" }, reason);
  const isExposed = location.protocol === "http:" && !LOOPBACK.test(location.hostname);
  const form = h(
    "form",
    { class: "sign-in panel", onsubmit },
    h("img", { src: "/console/icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", {}, "Sign in to Berth"),
    field("API key", "key", { type: "password", required: true, autocomplete: "current-password" }),
    isExposed && h("p", { class: "banner" }, "This page is not served over HTTPS, so the key travels unencrypted."),
    problem,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "muted" }, code("berth env"), " prints the key. It is kept until you close this tab."),
  );

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const key = String(new FormData(form).get("key")).trim();
    try {
      await check(key);
      keepKey(key);
      onSignedIn();
    } catch (error) {
      problem.textContent = sentence(error);
    }
  }

  document.title = "Sign in · Berth";
  root.replaceChildren(h("main", { class: "centered" }, form));
  form.querySelector("input")?.focus();
}
