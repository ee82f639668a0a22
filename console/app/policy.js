// Reads and changes a network policy's allow rules. It has no I/O.

const ADDRESS = /^\d+\.\d+\.\d+\.\d+$/;
const NAME = /^[a-z0-9_-]+(\.[a-z0-9_-]+)*$/i;
export const WEB_PORTS = [80, 443];
/** The denials that an allow rule lifts. The platform's other rules win over one, and by default so does a deny rule. */
const FOR_WANT_OF_A_RULE = ["egress.default_action", "platform.udp_needs_rule", "platform.private_needs_rule"];

/** @param {string} host as a user typed it @returns {EgressRule} */
export function ruleFor(host) {
  if (host.startsWith("*.")) return { wildcard_domain: host };
  if (ADDRESS.test(host.split("/")[0] ?? "")) return host.includes("/") ? { cidr: host } : { ip: host };
  return { domain: host };
}

/**
 * The narrowest rule that lifts a denial, if one can. The guest chose the host, so it never becomes a wildcard or a range.
 * @param {EgressEntry} entry @param {NetworkPolicy | null} policy @returns {EgressRule | null}
 */
export function ruleToAllow({ verdict, rule = "", host, address, port, protocol, type }, policy) {
  const isOverridden = policy?.egress?.allow_overrides_deny && rule.startsWith("egress.deny[");
  const target = host || address || "";
  if (verdict !== "denied" || !(isOverridden || FOR_WANT_OF_A_RULE.includes(rule)) || !NAME.test(target)) return null;
  if (type === "lookup") return { domain: target };
  if (!port) return null;
  if (protocol === "udp") return { ...ruleFor(target), ports: [port], protocols: ["udp"] };
  if (ADDRESS.test(target)) return { ip: target, ports: [port], protocols: ["tcp"] };
  return WEB_PORTS.includes(port) ? { domain: target } : { domain: target, ports: [port] };
}

/** @param {EgressRule} rule */
export const targetOf = (rule) => rule.domain ?? rule.wildcard_domain ?? rule.ip ?? rule.cidr ?? "any host";

/** @param {EgressRule} rule */
export function describeRule(rule) {
  const ports = rule.ports?.length ? `:${rule.ports.join(",")}` : "";
  return [
    targetOf(rule) + ports,
    ...(rule.protocols ?? []),
    ...(rule.methods ?? []),
    ...(rule.path_prefixes ?? []),
  ].join(" ");
}

/** Whether the policy has a rule for that very host which lets as much through. @param {NetworkPolicy | null} policy @param {EgressRule} wanted */
export function hasRule(policy, wanted) {
  return (policy?.egress?.allow ?? []).some(
    (rule) =>
      targetOf(rule).replace(/\/32$/, "") === targetOf(wanted).toLowerCase() &&
      !rule.methods?.length &&
      !rule.path_prefixes?.length &&
      (wanted.ports ?? WEB_PORTS).every((port) => (rule.ports ?? (rule.domain ? WEB_PORTS : [port])).includes(port)) &&
      (wanted.protocols ?? []).every((protocol) =>
        (rule.protocols ?? (rule.domain ? ["tcp"] : [protocol])).includes(protocol),
      ),
  );
}

/** All else in the policy stays. @param {NetworkPolicy} policy @param {(rules: EgressRule[]) => EgressRule[]} change */
export const withAllowRules = (policy, change) => ({
  ...policy,
  egress: { ...policy.egress, allow: change(policy.egress?.allow ?? []) },
});
