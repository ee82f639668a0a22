// What can be done to a sandbox, with the questions that go first.

import { list, operate, url } from "./api.js";
import { ask, choice, field, wordsOf } from "./dialogs.js";
import { h } from "./dom.js";
import { counted, nameOf } from "./format.js";
import { tell } from "./notices.js";
import { ruleFor } from "./policy.js";
import { button } from "./widgets.js";

const FORKS_MAX = 100;
const HAS_MEMORY = ["running", "paused", "suspended"];

/** @param {string} id @param {string} verb @param {object} body */
const act = (id, verb, body = {}) => operate("POST", `${url`/v1/sandboxes/${id}`}:${verb}`, body);

/** What a create or a pool can name. */
export async function templateNames() {
  /** @type {Template[]} */
  const templates = await list("/v1/templates");
  const tagged = templates.flatMap(({ name, variants }) => variants.map(({ tag }) => tag && `${name}:${tag}`));
  return [...new Set(tagged.flatMap((name) => (name ? [name.replace(/:latest$/, "")] : [])))];
}

/** @param {Info} info */
export function sizeFields({ max_resources: max }) {
  const number = { type: "number", min: 1, placeholder: "The template's" };
  return h(
    "div",
    { class: "pair" },
    field("vCPUs", "vcpu", { ...number, max: max.vcpu }),
    field("Memory in MiB", "memory_mib", { ...number, max: max.memory_mib }),
  );
}

/** @param {(name: string) => string} value */
export const sizeFrom = (value) => ({
  vcpu: Number(value("vcpu")) || undefined,
  memory_mib: Number(value("memory_mib")) || undefined,
});

/** @param {string} template @param {(name: string) => string} value @param {object} more */
async function create(template, value, more = {}) {
  const from = location.hash;
  const { target_id } = await operate("POST", "/v1/sandboxes", {
    template,
    name: value("name").trim() || undefined,
    ...more,
  });
  if (location.hash === from) location.hash = url`#/sandboxes/${target_id}`;
}

/** @param {Info} info @param {string} template */
export async function askToCreate(info, template = "base") {
  const otherwise = info.egress_default === "allow" ? "any public host" : "nothing";
  ask({
    title: "New sandbox",
    verb: "Create",
    content: [
      field("Name", "name", { placeholder: "Optional" }),
      choice("Template", "template", await templateNames(), template),
      sizeFields(info),
      field(
        "Allow only these hosts",
        "hosts",
        { placeholder: "example.com, *.example.org" },
        `With none, it has the template's policy, or else reaches ${otherwise}.`,
      ),
    ],
    act(value) {
      const allow = wordsOf(value("hosts")).map((host) => ruleFor(host));
      const network_policy = allow.length ? { egress: { default_action: "deny", allow } } : undefined;
      return create(value("template"), value, { resources: sizeFrom(value), network_policy });
    },
  });
}

/** @param {Snapshot} snapshot */
export function askToStartFrom(snapshot) {
  ask({
    title: `New sandbox from ${nameOf(snapshot)}`,
    verb: "Create",
    content: field("Name", "name", { placeholder: "Optional" }),
    act: (value) => create(snapshot.id, value),
  });
}

/** @param {Sandbox} sandbox */
function askToSnapshot(sandbox) {
  ask({
    title: `Snapshot ${nameOf(sandbox)}`,
    verb: "Take snapshot",
    content: field(
      "Name",
      "name",
      { placeholder: "Optional" },
      "It holds the memory and the disk, and outlives the sandbox.",
    ),
    async act(value) {
      await act(sandbox.id, "checkpoint", { name: value("name").trim() || undefined });
      tell(`Took a snapshot of ${nameOf(sandbox)}`);
    },
  });
}

/** @param {Sandbox} sandbox */
function askToFork(sandbox) {
  ask({
    title: `Fork ${nameOf(sandbox)}`,
    verb: "Fork",
    content: field(
      "Copies",
      "count",
      { type: "number", value: 1, min: 1, max: FORKS_MAX, required: true },
      "Each runs on with the same memory, processes and files.",
    ),
    async act(value) {
      const { result } = await act(sandbox.id, "fork", { count: Number(value("count")) });
      const results = result?.type === "fork" ? result.results : [];
      const errors = results.flatMap((each) => ("error" in each ? [each.error.message] : []));
      if (errors.length) throw new Error(`${errors.length} of ${results.length} did not start: ${errors[0]}`);
      tell(`Made ${counted(results.length, "fork")}`);
    },
  });
}

/** @param {Sandbox} sandbox @param {Snapshot} snapshot */
export function askToRollBack(sandbox, snapshot) {
  ask({
    title: `Roll ${nameOf(sandbox)} back to ${nameOf(snapshot)}?`,
    verb: "Roll back",
    destroys: true,
    content: h(
      "p",
      {},
      "Its files and processes become the snapshot's. What it has now is lost, unless you take a snapshot first.",
    ),
    async act() {
      await act(sandbox.id, "rollback", { snapshot_name: snapshot.id });
      tell(`Rolled back to ${nameOf(snapshot)}`);
    },
  });
}

/** @param {Sandbox} sandbox */
function askToStop(sandbox) {
  ask({
    title: `Stop ${nameOf(sandbox)}?`,
    verb: "Stop",
    destroys: true,
    content: h("p", {}, "Its processes end, and its disk is kept. Suspend it to keep both."),
    act: () => act(sandbox.id, "stop"),
  });
}

/** @param {Sandbox} sandbox */
function askToDelete(sandbox) {
  ask({
    title: `Delete ${nameOf(sandbox)}?`,
    verb: "Delete",
    destroys: true,
    content: h("p", {}, "Its disk and memory are gone for good. Its snapshots and forks stay."),
    async act() {
      await operate("DELETE", url`/v1/sandboxes/${sandbox.id}`);
      if (location.hash.includes(sandbox.id)) location.hash = "#/sandboxes";
      tell(`Deleted ${nameOf(sandbox)}`);
    },
  });
}

/** @type {{label: string, from?: string[], run: (sandbox: Sandbox) => unknown}[]} */
const ACTIONS = [
  { label: "Wake", from: ["paused", "suspended"], run: ({ id }) => act(id, "wake") },
  { label: "Start", from: ["stopped", "failed"], run: ({ id }) => act(id, "start") },
  { label: "Snapshot", from: HAS_MEMORY, run: askToSnapshot },
  { label: "Fork", from: HAS_MEMORY, run: askToFork },
  { label: "Pause", from: ["running"], run: ({ id }) => act(id, "pause") },
  { label: "Suspend", from: ["running", "paused"], run: ({ id }) => act(id, "suspend") },
  { label: "Stop", from: HAS_MEMORY, run: askToStop },
  { label: "Delete", run: askToDelete },
];

/** A button for each action that its state allows. @param {Sandbox} sandbox @param {string[]} [only] */
export function actionButtons(sandbox, only) {
  const allowed = ACTIONS.filter(
    ({ label, from }) => (from?.includes(sandbox.state) ?? true) && (only?.includes(label) ?? true),
  );
  return allowed.map(({ label, run }) => button(label, () => run(sandbox), { "data-key": label }));
}
