// What sandboxes use. Reading that neither wakes one nor keeps it awake.

import { get, url } from "./api.js";

const READS_AT_ONCE = 3;
export const READINGS_KEPT = 60;

/** @typedef {Stats & {at: number, cpu: number | null}} Reading cpu is the share of all its vCPUs since the last one */

/** @type {Map<string, Reading[]>} */
const readings = new Map();

/** Oldest first, and none unless it runs. @param {Sandbox} sandbox */
export const readingsOf = ({ id, state }) => (state === "running" && readings.get(id)) || [];

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
async function read(sandbox, signal) {
  /** It may have stopped since it was listed, or not answer. @type {Stats | null} */
  const stats = await get(url`/v1/sandboxes/${sandbox.id}/stats`, signal).catch(() => null);
  if (signal.aborted) return;
  if (!stats) return void readings.delete(sandbox.id);

  const at = performance.now();
  const earlier = readingsOf(sandbox).slice(1 - READINGS_KEPT);
  const last = earlier.at(-1);
  const share =
    last && (stats.cpu_usage_usec - last.cpu_usage_usec) / 1000 / (at - last.at) / (sandbox.resources.vcpu ?? 1);
  readings.set(sandbox.id, [
    ...earlier,
    { ...stats, at, cpu: share === undefined ? null : Math.min(Math.max(share, 0), 1) },
  ]);
}

/** Reads those that run, and forgets all others. @param {Sandbox[]} sandboxes @param {AbortSignal} signal */
export async function readUsage(sandboxes, signal) {
  const waiting = sandboxes.filter(({ state }) => state === "running");
  for (const id of readings.keys()) {
    if (!waiting.some((sandbox) => sandbox.id === id)) readings.delete(id);
  }

  async function work() {
    for (let sandbox; (sandbox = waiting.shift());) await read(sandbox, signal);
  }
  await Promise.all(Array.from({ length: READS_AT_ONCE }, work));
}

/** @param {Reading} reading */
export const cpuText = ({ cpu }) => (cpu === null ? "…" : `${Math.round(100 * cpu)}%`);
