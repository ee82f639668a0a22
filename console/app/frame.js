// What surrounds every page: the navigation, and who is signed in where.

import { h } from "./dom.js";
import { visible } from "./format.js";
import { showKeys } from "./keyboard.js";
import { switchTheme } from "./theme.js";
import { button } from "./widgets.js";

const SECTIONS = [
  { name: "Sandboxes", key: "s" },
  { name: "History", key: "h" },
  { name: "Templates", key: "t" },
  { name: "Pools", key: "p" },
];

/** @param {string} current */
function navigation(current) {
  const links = SECTIONS.map(({ name, key }) => {
    const href = `#/${name.toLowerCase()}`;
    return h("a", { href, "aria-keyshortcuts": key, "aria-current": name === current && "page" }, name);
  });
  return h("nav", { "aria-label": "Sections" }, links);
}

/** @param {Info} info @param {string} section @param {() => void} signOut */
export function topBar(info, section, signOut) {
  const { vmm } = info;
  return [
    button("Skip to the page", () => document.querySelector("main")?.focus(), { class: "skip" }),
    h("span", { class: "brand" }, h("img", { src: "/console/icon.svg", alt: "", width: 24, height: 24 }), "Berth"),
    navigation(section),
    h(
      "div",
      { class: "controls" },
      !vmm.hardware_isolation &&
        h("span", { class: "badge busy", title: vmm.warning }, "Emulated: not a security boundary"),
      h("span", { class: "muted", title: `Berth ${info.version} on ${vmm.name}` }, `Tenant ${visible(info.tenant)}`),
      button("Theme", switchTheme, { class: "quiet", "aria-keyshortcuts": "d" }),
      button("Shortcuts", showKeys, { class: "quiet", "aria-keyshortcuts": "?" }),
      h("a", { class: "quiet", href: "/console/console-notices.txt", target: "_blank" }, "Licenses"),
      button("Sign out", signOut, { class: "quiet" }),
    ),
  ];
}
