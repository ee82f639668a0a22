// Signs in, and shows the page that the address names.

import { apiEvents, get, hasKey } from "./api.js";
import { showBuild } from "./build.js";
import { closeDialogs } from "./dialogs.js";
import { h, render } from "./dom.js";
import { topBar } from "./frame.js";
import { showHistory } from "./history.js";
import { handleKey } from "./keyboard.js";
import { poll } from "./live.js";
import { clearNotices } from "./notices.js";
import { showPools } from "./pools.js";
import { showSandbox } from "./sandbox.js";
import { showSandboxes } from "./sandboxes.js";
import { showSignIn } from "./sign-in.js";
import { showTemplates } from "./templates.js";
import { closeTerminals } from "./terminal.js";
import { applyTheme } from "./theme.js";
import { empty } from "./widgets.js";

/** @type {{pattern: RegExp, section: string, show: (view: View) => void}[]} */
const ROUTES = [
  { pattern: /^(?:\/|\/sandboxes)?$/, section: "Sandboxes", show: showSandboxes },
  { pattern: /^\/sandboxes\/(\w+)(?:\/(\w+))?$/, section: "Sandboxes", show: showSandbox },
  { pattern: /^\/history$/, section: "History", show: showHistory },
  { pattern: /^\/templates$/, section: "Templates", show: showTemplates },
  { pattern: /^\/builds\/([\w-]+)$/, section: "Templates", show: showBuild },
  { pattern: /^\/pools$/, section: "Pools", show: showPools },
];

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const bar = h("header", { class: "top" });
let page = new AbortController();
/** Known once signed in. @type {Info | null} */
let info = null;

function leavePage() {
  page.abort();
  page = new AbortController();
  closeDialogs();
  return page.signal;
}

function navigate() {
  if (!info) return;
  const signal = leavePage();
  const [, path = "", query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const route = ROUTES.find(({ pattern }) => pattern.test(path));
  const root = h("main", { tabindex: -1 });

  document.title = `${route?.section ?? "Not found"} · Berth`;
  render(
    bar,
    topBar(info, route?.section ?? "", () => signOut("")),
  );
  app.replaceChildren(bar, root);
  root.focus({ preventScroll: true });
  if (route)
    route.show({
      root,
      signal,
      info,
      parts: route.pattern.exec(path)?.slice(1) ?? [],
      query: new URLSearchParams(query),
    });
  else root.append(empty("There is no such page"));
}

function enter() {
  const signal = leavePage();
  poll(signal, async () => {
    info = await get("/v1/info", signal);
    navigate();
  });
}

/** @param {string} reason */
function signOut(reason) {
  info = null;
  leavePage();
  closeTerminals();
  clearNotices();
  sessionStorage.clear();
  showSignIn(app, reason, enter);
}

applyTheme();
addEventListener("hashchange", navigate);
addEventListener("keydown", handleKey);
apiEvents.addEventListener("refused", () => hasKey() && signOut("The server no longer takes that key."));
if (hasKey()) enter();
else showSignIn(app, "", enter);
