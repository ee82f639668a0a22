// Warm pools.

import { sizeFields, sizeFrom, templateNames } from "./actions.js";
import { call, list, url } from "./api.js";
import { ask, choice, field } from "./dialogs.js";
import { h, render } from "./dom.js";
import { size } from "./format.js";
import { poll, refresh } from "./live.js";
import { button, empty, heading, meter, row, rowActions, table } from "./widgets.js";

const REPLICAS_MAX = 256;

/** @param {number} value */
const replicasField = (value) =>
  field("VMs to keep ready", "replicas", { type: "number", value, min: 0, max: REPLICAS_MAX, required: true });

/** @param {string} template @param {string} replicas @param {Resources} resources */
const setPool = (template, replicas, resources) =>
  call("PUT", url`/v1/pools/${template}`, { body: { replicas: Number(replicas), resources } }).then(refresh);

/** @param {Info} info */
async function askForPool(info) {
  ask({
    title: "New pool",
    verb: "Create",
    content: [choice("Template", "template", await templateNames(), "base"), replicasField(1), sizeFields(info)],
    act: (value) => setPool(value("template"), value("replicas"), sizeFrom(value)),
  });
}

/** @param {Pool} pool */
function askToResize({ template, replicas, resources }) {
  ask({
    title: `Resize the pool of ${template}`,
    verb: "Resize",
    content: replicasField(replicas),
    act: (value) => setPool(template, value("replicas"), resources),
  });
}

/** @param {Pool} pool */
function askToDelete({ template }) {
  ask({
    title: `Delete the pool of ${template}?`,
    verb: "Delete",
    destroys: true,
    content: h("p", {}, "Its waiting VMs end. Sandboxes that came from it stay."),
    act: () => call("DELETE", url`/v1/pools/${template}`).then(refresh),
  });
}

/** @param {Pool} pool */
const poolRow = (pool) =>
  row(
    pool.template,
    h("strong", {}, pool.template),
    meter("Ready", pool.ready, pool.replicas, `${pool.ready} of ${pool.replicas}`),
    size(pool.resources),
    rowActions(
      button("Resize", () => askToResize(pool)),
      button("Delete", () => askToDelete(pool)),
    ),
  );

/** @param {View} view */
export function showPools({ root, signal, info }) {
  const body = h("div");
  root.append(
    heading(
      "Pools",
      button("New pool", () => askForPool(info), { class: "primary", "aria-keyshortcuts": "n" }),
    ),
    body,
  );
  poll(signal, async () => {
    const pools = await list("/v1/pools", signal);
    const none = empty(
      "No pools yet",
      h("p", {}, "A pool keeps VMs of a template ready, so that a create only has to take one."),
    );
    render(body, pools.length ? table("Pools", ["Template", "Ready", "Size", ""], pools.map(poolRow)) : none);
  });
}
