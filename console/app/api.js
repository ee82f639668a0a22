// Requests to the public API. The key is kept for this tab alone, and sent only in a header.

const KEY_ITEM = "berth.key";
const PAGE_SIZE = 1000;
const OPERATION_WAIT = 30;

/** Fires "refused" when the server no longer takes the key, and "changed" after each operation. */
export const apiEvents = new EventTarget();

export class ApiError extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isMissing = (error) => error instanceof ApiError && error.status === 404;

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;

/** @param {string} key */
export const keepKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

/** A tag for paths and links, which keeps each value in its place. @param {TemplateStringsArray} pieces @param {(string | number)[]} values */
export const url = (pieces, ...values) => String.raw({ raw: pieces }, ...values.map(encodeURIComponent));

/** @typedef {{body?: object, signal?: AbortSignal, accept?: string, key?: string}} Options */

/** Gives a response that succeeded. @param {string} method @param {string} path @param {Options} options */
export async function send(method, path, { body, signal, accept = "application/json", key } = {}) {
  const isJson = body && !(body instanceof Blob);
  const headers = new Headers({ Accept: accept, Authorization: `Bearer ${key ?? sessionStorage.getItem(KEY_ITEM)}` });
  if (body) headers.set("Content-Type", isJson ? "application/json" : "application/octet-stream");

  const content = isJson ? JSON.stringify(body) : body;
  const response = await fetch(path, { method, headers, body: content, signal, cache: "no-store" }).catch(() => {
    signal?.throwIfAborted();
    throw new ApiError("cannot reach the server", 0);
  });
  if (response.ok) return response;

  const refusal = await response.json().catch(() => null);
  if (response.status === 401 && !key) apiEvents.dispatchEvent(new Event("refused"));
  throw new ApiError(refusal?.message ?? `the server answered ${response.status}`, response.status);
}

/** @param {string} method @param {string} path @param {Options} [options] */
export const call = async (method, path, options) => (await send(method, path, options)).json();

/** @param {string} path @param {AbortSignal} [signal] */
export const get = (path, signal) => call("GET", path, { signal });

/** Every page of a list. @param {string} path @param {AbortSignal} [signal] */
export async function list(path, signal) {
  const items = [];
  let cursor = "";
  do {
    const page = await get(`${path}?limit=${PAGE_SIZE}${cursor && url`&cursor=${cursor}`}`, signal);
    items.push(...page.data);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

/** Starts an operation, and gives it once it has succeeded. @param {string} method @param {string} path @param {object} [body] */
export async function operate(method, path, body) {
  /** @type {Handle} */
  const handle = await call(method, path, { body });
  let operation = handle.operation;
  while (!operation?.completed_at) {
    apiEvents.dispatchEvent(new Event("changed"));
    operation = await get(url`/v1/operations/${handle.operation_id}?wait=${OPERATION_WAIT}`);
  }
  apiEvents.dispatchEvent(new Event("changed"));
  if (operation.terminal_error) throw new Error(operation.terminal_error.message);
  return operation;
}
