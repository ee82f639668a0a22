// A sandbox's use over the last minutes, and its record.

import { h, render, svg } from "./dom.js";
import { bytes, visibleLines } from "./format.js";
import { poll } from "./live.js";
import { cpuText, READINGS_KEPT, readingsOf, readUsage } from "./usage.js";
import { code, facts, muted, sandboxLink, when } from "./widgets.js";

const CHART_HEIGHT = 40;
/** A network chart's top is at least this many bytes a second. */
const QUIET_RATE = 16 * 1024;

/** @param {number[]} shares from 0 to 1, the newest last */
function chart(shares) {
  const width = Math.max(shares.length - 1, READINGS_KEPT / 4);
  const start = width - shares.length + 1;
  const line = shares
    .map((share, index) => `${start + index},${(CHART_HEIGHT - 1) * (1 - Math.min(share, 1))}`)
    .join(" ");
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${CHART_HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `${start},${CHART_HEIGHT} ${line} ${width},${CHART_HEIGHT}` }),
    svg("polyline", { points: line }),
  );
}

/** @param {string} name @param {string} value @param {string} note @param {number[]} shares */
const gauge = (name, value, note, shares) =>
  h(
    "section",
    { class: "gauge panel", "aria-label": name },
    h("h2", {}, name),
    h("p", {}, h("strong", {}, value), muted(note)),
    chart(shares),
  );

/** Bytes a second, both ways together. @param {import("./usage.js").Reading[]} readings */
function ratesOf(readings) {
  return readings.map((now, index) => {
    const last = readings[index - 1];
    if (!last) return 0;
    const moved = now.network_rx_bytes + now.network_tx_bytes - last.network_rx_bytes - last.network_tx_bytes;
    return (1000 * Math.max(moved, 0)) / (now.at - last.at);
  });
}

/** @param {Sandbox} sandbox */
function gauges(sandbox) {
  const readings = readingsOf(sandbox);
  const now = readings.at(-1);
  if (!now) return null;

  const rates = ratesOf(readings);
  const peak = Math.max(QUIET_RATE, ...rates);
  const moved = `↓ ${bytes(now.network_rx_bytes)}  ↑ ${bytes(now.network_tx_bytes)}`;
  return h(
    "div",
    { class: "gauges", "data-key": "gauges" },
    gauge(
      "CPU",
      cpuText(now),
      `of ${sandbox.resources.vcpu} vCPU`,
      readings.map((each) => each.cpu ?? 0),
    ),
    gauge(
      "Memory",
      bytes(now.memory_current),
      `of ${bytes(now.memory_max)}`,
      readings.map((each) => each.memory_current / (each.memory_max || 1)),
    ),
    gauge(
      "Disk",
      bytes(now.disk_current),
      `of ${bytes(now.disk_max)}`,
      readings.map((each) => each.disk_current / (each.disk_max || 1)),
    ),
    gauge(
      "Network",
      `${bytes(rates.at(-1) ?? 0)}/s`,
      moved,
      rates.map((rate) => rate / peak),
    ),
  );
}

/** @param {Sandbox} sandbox */
function record(sandbox) {
  const metadata = Object.entries(sandbox.metadata).map(([key, value]) => h("div", {}, code(`${key}=${value}`)));
  const isolation = sandbox.hardware_isolation ? "hardware virtualization" : "emulated";
  return facts([
    ["Id", code(sandbox.id)],
    ["Template", code(sandbox.template)],
    ["Forked from", sandbox.parent_id && sandboxLink(sandbox.parent_id)],
    ["Machine", sandbox.vmm && `${sandbox.vmm}, ${isolation}`],
    ["Processes", readingsOf(sandbox).at(-1)?.pids_current.toString()],
    ["Created", when(sandbox.created_at)],
    ["When idle", sandbox.idle_timeout && `${sandbox.idle_action} after ${sandbox.idle_timeout}`],
    ["Next timer", sandbox.expires_at && when(sandbox.expires_at)],
    ["Will be deleted", sandbox.deletes_at && when(sandbox.deletes_at)],
    ["Metadata", metadata.length > 0 && metadata],
  ]);
}

/** @param {Tab} tab */
export function showOverview({ root, signal, sandbox, onRead }) {
  function draw() {
    const failure =
      sandbox().state === "failed" && sandbox().conditions.find(({ condition_type }) => condition_type === "ready");
    render(
      root,
      failure && h("p", { class: "problem", "data-key": "failure" }, visibleLines(failure.message ?? "")),
      gauges(sandbox()),
      h("div", { class: "panel padded" }, record(sandbox())),
    );
  }

  draw();
  onRead(draw);
  poll(signal, async () => {
    await readUsage([sandbox()], signal);
    if (!signal.aborted) draw();
  });
}
