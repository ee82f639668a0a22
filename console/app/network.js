// A sandbox's policy, and its egress log as it grows.

import { call, get, url } from "./api.js";
import { ask, field, wordsOf } from "./dialogs.js";
import { h, render } from "./dom.js";
import { bytes, clock, visible } from "./format.js";
import { batched, follow, refresh } from "./live.js";
import { tell } from "./notices.js";
import { describeRule, hasRule, ruleToAllow, targetOf, WEB_PORTS, withAllowRules } from "./policy.js";
import { badge, button, code, empty, facts, filter, muted, row, rowActions, table } from "./widgets.js";

const ENTRIES_SHOWN = 300;
const COLUMNS = ["Time", "Verdict", "Kind", "Destination", "Rule", "Result", ""];
const VERDICTS = ["Any verdict", "denied", "allowed", "failed"];

/** It reads the policy afresh, so that others' changes stay. @param {Tab} tab @param {(rules: EgressRule[]) => EgressRule[]} change */
async function changeRules({ sandbox, info }, change) {
  const path = url`/v1/sandboxes/${sandbox().id}`;
  const policy = (await get(path)).network_policy ?? { egress: { default_action: info.egress_default } };
  await call("PATCH", path, { body: { network_policy: withAllowRules(policy, change) } });
  refresh();
}

/** @param {string} text */
function portsFrom(text) {
  const words = wordsOf(text);
  if (!words.length || words.some((word) => !/^\d+$/.test(word)))
    throw new Error("give the ports as numbers, such as 80, 443");
  return words.map(Number);
}

/** @param {Tab} tab @param {EgressRule} rule */
function askToAllow(tab, rule) {
  ask({
    title: `Allow ${targetOf(rule)}?`,
    verb: "Allow",
    content: [
      h("p", {}, "Code in this sandbox can then send anything to ", code(targetOf(rule)), ", by any method and path."),
      field("Ports", "ports", { value: (rule.ports ?? WEB_PORTS).join(", "), required: true }),
    ],
    async act(value) {
      const ports = portsFrom(value("ports"));
      const isUsual = rule.domain && ports.join() === WEB_PORTS.join();
      await changeRules(tab, (rules) => [...rules, { ...rule, ports: isUsual ? undefined : ports }]);
      tell(`Allowed ${targetOf(rule)}`);
    },
  });
}

/** @param {Tab} tab @param {EgressRule} rule */
function askToRemove(tab, rule) {
  ask({
    title: `Remove the rule for ${visible(describeRule(rule))}?`,
    verb: "Remove",
    destroys: true,
    content: h("p", {}, "Connections that only this rule allows are reset."),
    act: () => changeRules(tab, (rules) => rules.filter((each) => describeRule(each) !== describeRule(rule))),
  });
}

/** @param {Tab} tab */
function policySummary(tab) {
  const policy = tab.sandbox().network_policy;
  const { default_action = tab.info.egress_default, allow = [], deny = [] } = policy?.egress ?? {};
  /** @param {EgressRule} rule @param {Child} [control] */
  const chip = (rule, control) => h("span", { class: "chip" }, code(describeRule(rule)), control);
  /** @param {EgressRule} rule */
  const remover = (rule) =>
    button("×", () => askToRemove(tab, rule), { class: "quiet", "aria-label": `Remove ${describeRule(rule)}` });
  const secretHosts = (policy?.network_credential_rules ?? []).map(
    ({ destination }) => destination.exact_host ?? destination.wildcard_host,
  );
  return facts([
    [
      "By default",
      [
        default_action === "allow" ? "Public hosts are allowed" : "Everything is denied",
        !policy && muted(" (the server's default)"),
      ],
    ],
    ["Allowed", allow.length > 0 && allow.map((rule) => chip(rule, remover(rule)))],
    ["Denied", deny.length > 0 && deny.map((rule) => chip(rule))],
    ["Credentials go to", secretHosts.length > 0 && secretHosts.map((domain) => chip({ domain }))],
  ]);
}

/** @param {EgressEntry} entry */
function outcomeOf({ status, phase, bytes_sent, bytes_received, secrets }) {
  const moved = (bytes_sent || bytes_received) && `↑ ${bytes(bytes_sent ?? 0)} ↓ ${bytes(bytes_received ?? 0)}`;
  const parts = [status, moved, phase === "open" && "opened", secrets?.length && `secret ${secrets.join(", ")}`];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Tab} tab @param {EgressEntry} entry */
function entryRow(tab, entry) {
  const { host, address, port, method, path = "" } = entry;
  const policy = tab.sandbox().network_policy;
  const rule = ruleToAllow(entry, policy);
  const isAllowedNow = rule && hasRule(policy, rule);
  return row(
    entry.sequence,
    h("time", { datetime: entry.time, title: entry.time }, clock(entry.time)),
    badge(entry.verdict),
    [entry.type, " ", muted(entry.record_type ?? entry.protocol)],
    code(`${method ? `${method} ` : ""}${host || address || ""}${port ? `:${port}` : ""}${path}`),
    h("span", { class: "muted", title: entry.reason }, entry.rule),
    visible(outcomeOf(entry) || (entry.verdict === "failed" && entry.reason) || ""),
    rule && rowActions(isAllowedNow ? muted("Allowed now") : button("Allow this host", () => askToAllow(tab, rule))),
  );
}

/** @param {Tab} tab */
export function showNetwork(tab) {
  const policy = h("section", { class: "panel padded", "aria-label": "Policy" });
  const log = h("div", { class: "stack" });
  /** @type {EgressEntry[]} */
  let entries = [];
  let stream = new AbortController();

  const draw = batched(() => {
    const rows = entries.toReversed().map((entry) => entryRow(tab, entry));
    render(policy, policySummary(tab));
    render(
      log,
      rows.length
        ? table("Egress log", COLUMNS, rows)
        : empty("Nothing yet", h("p", {}, "Lookups, connections and requests show here as they happen.")),
      rows.length === ENTRIES_SHOWN &&
        muted(`These are the newest ${ENTRIES_SHOWN}. `, code("berth egress"), " prints them all."),
    );
  });

  /** @param {string} verdict */
  function listen(verdict) {
    stream.abort();
    stream = new AbortController();
    entries = [];
    draw();
    const path =
      url`/v1/sandboxes/${tab.sandbox().id}/egress-log?follow=true&limit=1000` + (verdict && url`&verdict=${verdict}`);
    void follow(path, AbortSignal.any([tab.signal, stream.signal]), (/** @type {EgressEntry[]} */ more) => {
      entries = [...entries, ...more].slice(-ENTRIES_SHOWN);
      draw();
    });
  }

  tab.root.append(
    policy,
    h("div", { class: "heading" }, h("h2", {}, "Egress log"), filter("Verdict", VERDICTS, listen)),
    log,
  );
  tab.onRead(draw);
  listen("");
}
