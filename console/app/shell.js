// A shell in a sandbox, over a session's WebSocket. A broken connection is made again, and neither loses nor repeats a
// byte in either direction.

import { ApiError, call, get, url } from "./api.js";
import { sleep } from "./live.js";

const RECONNECT_DELAY = 1000;
const INPUT_PIECE = 16 * 1024;
const SIGHUP = 1;
const CONFLICTS_MAX = 3;
/** A shell is a running command, which keeps its sandbox awake. So one that is left at its prompt ends, in forks too. */
const PROMPT_TIMEOUT = 30 * 60;
/** A browser cannot slow a WebSocket down. With this much output not yet shown it is closed, and later goes on. */
const BACKLOG_MAX = 4 * 1024 * 1024;

/**
 * @typedef {object} Display
 * @property {() => {cols: number, rows: number}} size
 * @property {(data: Uint8Array) => Promise<void>} write
 * @property {() => void} replay the output starts again from its beginning
 * @property {(state: "connecting" | "connected" | "ended", note?: string) => void} report
 */

/** @param {string} text */
const decode = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

export class Shell {
  #sandbox;
  #display;
  #cursor = 0;
  /** Input that the shell has not confirmed, and the place of its first byte once that is known. @type {Uint8Array[]} */
  #unconfirmed = [];
  /** @type {number | null} */
  #inputOffset = null;
  #isSending = false;
  #backlog = 0;
  #drawn = Promise.resolve();
  /** Set while it takes input. @type {WebSocket | null} */
  #socket = null;
  #conflicts = 0;
  hasEnded = false;

  /** @param {string} sandbox @param {Display} display */
  constructor(sandbox, display) {
    this.#sandbox = sandbox;
    this.#display = display;
    if (sessionStorage.getItem(this.#item)) display.replay();
  }

  /** Where the session's id outlasts a reload of the page. */
  get #item() {
    return `berth.shell.${this.#sandbox}`;
  }

  /** Stays connected until the shell ends or the signal fires. @param {AbortSignal} signal */
  async run(signal) {
    while (!signal.aborted && !this.hasEnded) {
      this.#display.report("connecting");
      try {
        const session = await this.#session(signal);
        if (session) await this.#converse(session, signal);
        await this.#drawn;
      } catch (error) {
        if (error instanceof ApiError && error.status >= 400 && error.status < 500) this.#end(error.message);
      }
      await sleep(RECONNECT_DELAY, signal);
    }
  }

  /** @param {Uint8Array} data */
  type(data) {
    for (let at = 0; at < data.length; at += INPUT_PIECE) this.#unconfirmed.push(data.subarray(at, at + INPUT_PIECE));
    this.#sendInput();
  }

  resize() {
    this.#send({ type: "resize", ...this.#display.size() });
  }

  hangUp() {
    this.#send({ type: "signal", signal: SIGHUP });
  }

  /** With a fresh token; none while attaching would wake the sandbox. @param {AbortSignal} signal @returns {Promise<Session | null>} */
  async #session(signal) {
    const path = url`/v1/sandboxes/${this.#sandbox}`;
    if ((await get(path, signal)).state !== "running") return null;
    const known = sessionStorage.getItem(this.#item);
    if (known) return get(path + url`/sessions/${known}`, signal);

    const body = { size: this.#display.size(), env: { TERM: "xterm-256color", TMOUT: String(PROMPT_TIMEOUT) } };
    const session = await call("POST", `${path}/terminal-sessions`, { body, signal });
    sessionStorage.setItem(this.#item, session.id);
    return session;
  }

  /** Ends when the socket has closed. @param {Session} session @param {AbortSignal} signal */
  #converse({ attach }, signal) {
    if (!attach) return this.#end("the session was revoked");
    const socket = new WebSocket(location.origin.replace(/^http/, "ws") + attach.url);
    const leave = () => this.#leave(socket);
    signal.addEventListener("abort", leave);
    socket.onopen = () =>
      socket.send(JSON.stringify({ type: "attach", token: attach.token, last_event_id: this.#cursor }));
    socket.onmessage = ({ data }) => {
      this.#take(JSON.parse(data), socket);
      if (this.#backlog > BACKLOG_MAX) leave();
    };
    return new Promise((resolve) => {
      socket.onclose = () => {
        signal.removeEventListener("abort", leave);
        if (this.#socket === socket) this.#socket = null;
        resolve(null);
      };
    });
  }

  /** @param {WebSocket} socket */
  #leave(socket) {
    socket.onmessage = this.#socket = null;
    socket.close();
  }

  /** A rollback takes input back too. Only a new connection tells how much is left. @param {WebSocket} socket */
  #startInputAfresh(socket) {
    this.#unconfirmed = [];
    this.#inputOffset = null;
    this.#leave(socket);
  }

  /** @param {Frame} frame @param {WebSocket} socket */
  #take(frame, socket) {
    switch (frame.type) {
      case "process_started":
        return this.#begin(socket, frame.input_offset);
      case "stdout":
      case "stderr":
        return this.#show(decode(frame.data_base64), frame.id);
      case "input_accepted":
        return this.#confirm(this.#unconfirmed[0]?.length ?? 0);
      case "resync_required":
        this.#cursor = frame.id ?? 0;
        this.#display.replay();
        return frame.reason === "cursor_out_of_window" ? undefined : this.#startInputAfresh(socket);
      case "process_exited":
        return this.#end(`the shell ended with status ${frame.exit_code}`);
      case "error":
        if (frame.code === "input_not_supported") return this.#startInputAfresh(socket);
        return this.#mayPass(frame) ? this.#leave(socket) : this.#end(frame.message);
    }
  }

  /**
   * Another client may hold the input. Once this page has had it, that is its own broken connection, which the server
   * will notice. Before, it may be a copy of this tab, which keeps it.
   * @param {{code: string, retryable: boolean}} error
   */
  #mayPass({ code, retryable }) {
    if (code !== "session_already_attached") return retryable;
    return this.#inputOffset !== null || ++this.#conflicts < CONFLICTS_MAX;
  }

  /** @param {WebSocket} socket @param {number} received how much input the shell has had */
  #begin(socket, received) {
    const confirmed = received - (this.#inputOffset ?? received);
    // Less than before means that a rollback undid the input. What was typed after that must not run out of place.
    if (confirmed < 0) this.#unconfirmed = [];
    this.#inputOffset = received - Math.max(confirmed, 0);
    this.#socket = socket;
    this.#conflicts = 0;
    this.#confirm(Math.max(confirmed, 0));
    this.resize();
    this.#display.report("connected");
  }

  /** @param {number} count */
  #confirm(count) {
    const [first, ...rest] = this.#unconfirmed;
    this.#unconfirmed = first && count < first.length ? [first.subarray(count), ...rest] : rest;
    this.#inputOffset = (this.#inputOffset ?? 0) + count;
    this.#isSending = false;
    this.#sendInput();
  }

  /** One piece is under way at a time. What was typed meanwhile goes as one. */
  #sendInput() {
    if (this.#isSending || !this.#socket || !this.#unconfirmed.length) return;
    const piece = [];
    while (piece.length < INPUT_PIECE && this.#unconfirmed.length) piece.push(...(this.#unconfirmed.shift() ?? []));
    this.#unconfirmed.unshift(Uint8Array.from(piece));
    this.#isSending = true;
    this.#send({ type: "input", data_base64: btoa(String.fromCharCode(...piece)), offset: this.#inputOffset ?? 0 });
  }

  /** @param {Uint8Array} data @param {number} id */
  #show(data, id) {
    this.#cursor = id;
    this.#backlog += data.length;
    this.#drawn = this.#display.write(data).then(() => void (this.#backlog -= data.length));
  }

  /** @param {Schemas["ClientFrame"]} frame */
  #send(frame) {
    this.#socket?.send(JSON.stringify(frame));
  }

  /** @param {string} reason */
  #end(reason) {
    this.hasEnded = true;
    sessionStorage.removeItem(this.#item);
    this.#display.report("ended", reason);
  }
}
