// Keeps a page current, by asking again or by following a stream. Both rest while the browser's tab is hidden: over
// HTTP/1.1, all its tabs share six connections.

import { ApiError, apiEvents, send } from "./api.js";
import { showTrouble } from "./notices.js";

const POLL_INTERVAL = 2000;
const RETRY_DELAY = 1000;
/** A slow answer puts the next question off by this many times as long. */
const PATIENCE = 4;

/** Ends early when the signal fires. @param {number} milliseconds @param {AbortSignal} signal */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);

    function wake() {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve(null);
    }
  });
}

/**
 * Runs rounds, while the tab is in sight, until the signal fires or one says that it was the last. A round is given a
 * signal that also fires when the tab is hidden.
 * @param {AbortSignal} signal @param {(round: AbortSignal) => Promise<boolean>} run
 */
async function repeat(signal, run) {
  let isDone = false;
  while (!isDone && !signal.aborted) {
    const interruption = new AbortController();
    const round = AbortSignal.any([signal, interruption.signal]);
    document.addEventListener("visibilitychange", () => interruption.abort(), { signal: round });
    try {
      if (document.hidden) await sleep(POLL_INTERVAL, round);
      else isDone = await run(round);
    } catch (error) {
      if (round.aborted) continue;
      showTrouble(error, POLL_INTERVAL + RETRY_DELAY);
      await sleep(POLL_INTERVAL, round);
    } finally {
      interruption.abort();
    }
  }
}

/** Reads now, after every operation, and every few seconds. @param {AbortSignal} signal @param {() => Promise<unknown>} read */
export function poll(signal, read) {
  void repeat(signal, async (round) => {
    const change = new AbortController();
    const began = performance.now();
    apiEvents.addEventListener("changed", () => change.abort(), { signal: round });
    await read();
    const pause = Math.max(POLL_INTERVAL, PATIENCE * (performance.now() - began));
    await sleep(pause, AbortSignal.any([round, change.signal]));
    return false;
  });
}

/** Has every poll read at once. */
export const refresh = () => apiEvents.dispatchEvent(new Event("changed"));

/** @param {string} block */
function parseEvent(block) {
  return { type: /^event: ?(.*)$/m.exec(block)?.[1], data: /(?:^|\n)data: ?([^\n]*)/.exec(block)?.[1] ?? "null" };
}

/** Yields the server-sent events that came together. @param {Response} response */
async function* batchesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { value, done } = await reader.read().catch(() => {
      throw new ApiError("cannot reach the server", 0);
    });
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop() ?? "";
    yield blocks.map(parseEvent);
  }
}

/**
 * Follows a log to its end. After a break it goes on where it was, so each entry comes once.
 * @template {{sequence: number}} Entry
 * @param {string} path @param {AbortSignal} signal @param {(entries: Entry[]) => void} take
 */
export function follow(path, signal, take) {
  let after = 0;
  return repeat(signal, async (round) => {
    const options = { signal: round, accept: "text/event-stream" };
    const response = await send("GET", `${path}${path.includes("?") ? "&" : "?"}after=${after}`, options);
    for await (const events of batchesOf(response)) {
      /** @type {Entry[]} */
      const entries = events.filter(({ type }) => type === "entry").map(({ data }) => JSON.parse(data));
      after = entries.at(-1)?.sequence ?? after;
      if (entries.length) take(entries);
      if (events.some(({ type }) => type === "end")) return true;
    }
    await sleep(RETRY_DELAY, round);
    return false;
  });
}

/** Gives a function that draws at the next frame, however often it is called. @param {() => void} draw */
export function batched(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}
