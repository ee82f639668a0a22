// The terminal tab. A sandbox's screen is kept while the user looks at other pages, and its shell runs on.

import { FitAddon } from "./addon-fit.js";
import "./adopted-style.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { Shell } from "./shell.js";
import { themeEvents } from "./theme.js";
import { button, muted } from "./widgets.js";
import { Terminal } from "./xterm.js";

const SCROLLBACK = 10000;
const SCREENS_KEPT = 8;

/** Keys that are not the shell's: leaving, and copying a selection. @param {Terminal} terminal @param {KeyboardEvent} event */
function isForShell(terminal, event) {
  if (event.type === "keydown" && event.key === "F6" && event.shiftKey) {
    event.preventDefault();
    // xterm.js ignores composed text until it has seen the key come up.
    terminal.element?.addEventListener("keyup", () => document.querySelector("main")?.focus(), { once: true });
    return false;
  }
  return !(event.ctrlKey && event.key === "c" && terminal.hasSelection());
}

class Screen {
  element = h("div", { class: "screen" });
  status = h("div", { class: "controls", role: "status" });
  #fit = new FitAddon();
  #isReplaying = false;
  #terminal = new Terminal({
    scrollback: SCROLLBACK,
    fontSize: 13,
    lineHeight: 1.2,
    minimumContrastRatio: 4.5,
    fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
    // A guest can mark its output as a link to anywhere.
    linkHandler: { activate() {} },
  });
  #shell;
  #startAgain = () => {};

  /** @param {string} sandbox */
  constructor(sandbox) {
    const terminal = this.#terminal;
    this.#shell = new Shell(sandbox, {
      size: () => ({ cols: terminal.cols, rows: terminal.rows }),
      write: (data) => new Promise((resolve) => terminal.write(data, resolve)),
      replay: () => this.#replay(),
      report: (state, note) => this.#report(state, note),
    });
    for (const type of ["keydown", "beforeinput", "paste", "mousedown"]) {
      this.element.addEventListener(type, () => (this.#isReplaying = false), { capture: true });
    }
    terminal.loadAddon(this.#fit);
    terminal.attachCustomKeyEventHandler((event) => isForShell(terminal, event));
    terminal.onData((text) => this.#isReplaying || this.#shell.type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.#shell.type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
    terminal.onResize(() => this.#shell.resize());
  }

  get hasEnded() {
    return this.#shell.hasEnded;
  }

  /** Its element must be in the page. @param {AbortSignal} signal @param {() => void} startAgain */
  show(signal, startAgain) {
    const observer = new ResizeObserver(() => this.#fit.fit());
    this.#startAgain = startAgain;
    if (!this.#terminal.element) this.#terminal.open(this.element);
    this.#paint();
    this.#fit.fit();
    this.#terminal.focus();
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
    themeEvents.addEventListener("change", () => this.#paint(), { signal });
    void this.#shell.run(signal);
  }

  close() {
    this.#terminal.dispose();
  }

  #paint() {
    const { color, backgroundColor } = getComputedStyle(this.element);
    this.#terminal.options.theme = {
      foreground: color,
      background: backgroundColor,
      cursor: color,
      cursorAccent: backgroundColor,
      selectionBackground: "#3aa6c455",
    };
  }

  /** Old output may hold questions to the terminal. So it answers none until the user does something. */
  #replay() {
    this.#isReplaying = true;
    this.#terminal.write("\x1bc");
  }

  /** @param {string} state @param {string} [note] */
  #report(state, note) {
    const again = button("New shell", this.#startAgain, { class: "primary", "data-key": "again" });
    if (state === "connecting") return render(this.status, muted("Connecting…"));
    if (state === "connected") {
      const hint = muted("Connected. ", h("kbd", {}, "Shift+F6"), " leaves the terminal.");
      return render(
        this.status,
        hint,
        button("End shell", () => this.#shell.hangUp()),
      );
    }
    render(this.status, muted(sentence(note)), again);
    if (this.element.contains(document.activeElement)) this.status.querySelector("button")?.focus();
  }
}

/** By sandbox, the one used last at the end. @type {Map<string, Screen>} */
const screens = new Map();

/** @param {string} sandbox */
function screenOf(sandbox) {
  const kept = screens.get(sandbox);
  if (kept?.hasEnded) kept.close();
  const screen = kept && !kept.hasEnded ? kept : new Screen(sandbox);
  screens.delete(sandbox);
  screens.set(sandbox, screen);
  for (const [id, old] of [...screens].slice(0, -SCREENS_KEPT)) {
    old.close();
    screens.delete(id);
  }
  return screen;
}

export function closeTerminals() {
  for (const screen of screens.values()) screen.close();
  screens.clear();
}

/** @param {Tab} tab */
export function showTerminal(tab) {
  const screen = screenOf(tab.sandbox().id);
  tab.root.replaceChildren(h("div", { class: "panel terminal-frame" }, screen.element), screen.status);
  screen.show(tab.signal, () => showTerminal(tab));
}
