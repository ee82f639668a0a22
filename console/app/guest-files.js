// A sandbox's files, as one of its users.

import { call, isMissing, send, url } from "./api.js";

/** @param {string} directory @param {string} name */
export const pathIn = (directory, name) => `${directory.replace(/\/$/, "")}/${name}`;

export class GuestFiles {
  /** @param {string} sandbox @param {string} user empty for the template's */
  constructor(sandbox, user) {
    this.sandbox = sandbox;
    this.user = user;
  }

  /** The address of a path in the console. @param {string} path */
  link(path, user = this.user) {
    return url`#/sandboxes/${this.sandbox}/files?path=${path}` + (user && url`&user=${user}`);
  }

  /** @param {string} verb @param {object} fields @param {AbortSignal} [signal] */
  ask(verb, fields, signal) {
    const body = { ...fields, user: this.user || undefined };
    return call("POST", url`/v1/sandboxes/${this.sandbox}/files:${verb}`, { body, signal });
  }

  /** @param {string} path @param {AbortSignal} [signal] @returns {Promise<FileEntry>} */
  async stat(path, signal) {
    return (await this.ask("stat", { path }, signal)).entry;
  }

  /** @param {string} path */
  exists(path) {
    return this.stat(path).then(
      () => true,
      (error) => (isMissing(error) ? false : Promise.reject(error)),
    );
  }

  /** @param {string} path @param {{length?: number, signal?: AbortSignal}} options */
  async read(path, { length, signal } = {}) {
    const response = await send("GET", this.#contentUrl(path) + (length ? `&length=${length}` : ""), { signal });
    // With this type, a browser saves it and never shows it as a page.
    return new Blob([await response.blob()], { type: "application/octet-stream" });
  }

  /** @param {string} path @param {Blob} body */
  write(path, body) {
    return call("PUT", this.#contentUrl(path), { body });
  }

  /** @param {string} path */
  #contentUrl(path) {
    return url`/v1/sandboxes/${this.sandbox}/files?path=${path}` + (this.user && url`&user=${this.user}`);
  }
}
