// Templates, and the builds that make them.

import { askToCreate } from "./actions.js";
import { call, get, list, url } from "./api.js";
import { buildTime } from "./build.js";
import { ask, field, labelled } from "./dialogs.js";
import { h, render } from "./dom.js";
import { bytes, size, visible } from "./format.js";
import { poll, refresh } from "./live.js";
import { badge, button, code, empty, heading, muted, row, rowActions, table, when } from "./widgets.js";

const BUILDS_SHOWN = 50;
const DIGEST_SHOWN = "sha256:".length + 12;

function askToBuild() {
  const text = h("textarea", { name: "dockerfile", rows: 9, required: true, spellcheck: "false" });
  text.value = "FROM base\n";
  ask({
    title: "Build a template",
    verb: "Build",
    content: [
      field("Name", "template", { required: true, placeholder: "name or name:tag" }),
      labelled("Dockerfile", text, "To copy files in, use berth template build."),
    ],
    async act(value) {
      const build = await call("POST", "/v1/builds", {
        body: { template: value("template").trim(), dockerfile: value("dockerfile") },
      });
      location.hash = url`#/builds/${build.id}`;
    },
  });
}

/** @param {string} reference */
function askToDelete(reference) {
  ask({
    title: `Delete ${reference}?`,
    verb: "Delete",
    destroys: true,
    content: h("p", {}, "Sandboxes and snapshots that were made from it keep working."),
    act: () => call("DELETE", url`/v1/templates/${reference}`).then(refresh),
  });
}

/** A row for each of its releases. @param {Info} info @param {Template} template */
function templateRows(info, { name, description, variants }) {
  return variants.map((variant) => {
    const { reference, tag, system } = variant;
    return row(
      `${reference} ${system}`,
      [
        h("strong", {}, name),
        muted(tag ? `:${tag}` : " (no tag)", system && " · system"),
        h("small", {}, visible(description ?? "")),
      ],
      code(variant.content_hash.slice(0, DIGEST_SHOWN)),
      size({ ...info.default_resources, ...variant.resources }),
      bytes(variant.artifact_size_bytes),
      when(variant.built_at),
      rowActions(
        tag && button("New sandbox", () => askToCreate(info, tag === "latest" ? name : `${name}:${tag}`)),
        !system && button("Delete", () => askToDelete(reference)),
      ),
    );
  });
}

/** @param {Build} build */
const buildRow = (build) =>
  row(
    build.id,
    [h("a", { href: url`#/builds/${build.id}` }, build.template), h("small", {}, build.id)],
    badge(build.state),
    build.kind,
    buildTime(build),
    when(build.created_at),
  );

/** @param {View} view */
export function showTemplates({ root, signal, info }) {
  const body = h("div", { class: "stack" });
  root.append(
    heading("Templates", button("New build", askToBuild, { class: "primary", "aria-keyshortcuts": "n" })),
    body,
  );
  poll(signal, async () => {
    const [templates, builds] = await Promise.all([
      list("/v1/templates", signal),
      get(`/v1/builds?limit=${BUILDS_SHOWN}`, signal),
    ]);
    render(
      body,
      table(
        "Templates",
        ["Template", "Release", "Size", "Image", "Built", ""],
        templates.map((template) => templateRows(info, template)),
      ),
      h("h2", {}, "Recent builds"),
      builds.data.length
        ? table("Builds", ["Template", "State", "Kind", "Took", "Started"], builds.data.map(buildRow))
        : empty("No builds yet"),
    );
  });
}
