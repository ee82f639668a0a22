import assert from "node:assert/strict";
import test from "node:test";

import { hasRule, ruleFor, ruleToAllow } from "../app/policy.js";

const DENIAL = { verdict: "denied", rule: "egress.default_action", type: "connection", protocol: "tcp" };

const ruleAfter = (fields, policy = null) => ruleToAllow({ ...DENIAL, ...fields }, policy);

test("a denial is lifted by the narrowest rule", () => {
  const address = "203.0.113.10";
  assert.deepEqual(ruleAfter({ type: "lookup", host: "a.test", port: 53 }), { domain: "a.test" });
  assert.deepEqual(ruleAfter({ host: "a.test", address, port: 443 }), { domain: "a.test" });
  assert.deepEqual(ruleAfter({ host: "a.test", address, port: 5432 }), { domain: "a.test", ports: [5432] });
  assert.deepEqual(ruleAfter({ address, port: 80 }), { ip: address, ports: [80], protocols: ["tcp"] });
  assert.deepEqual(ruleAfter({ address, port: 123, protocol: "udp" }), {
    ip: address,
    ports: [123],
    protocols: ["udp"],
  });
});

test("a host that the guest chose never becomes a wildcard or a range", () => {
  for (const host of ["*.test", "203.0.113.0/24", "a.test b.test", "a.test\n", ""]) {
    assert.equal(ruleAfter({ host, port: 80 }), null);
  }
});

test("no rule is offered that would not help", () => {
  const barred = { host: "a.test", port: 80, rule: "egress.deny[0]" };
  assert.equal(ruleAfter(barred), null);
  assert.deepEqual(ruleAfter(barred, { egress: { allow_overrides_deny: true } }), { domain: "a.test" });
  assert.equal(ruleAfter({ ...barred, rule: "platform.non_public_address" }), null);
  assert.equal(ruleAfter({ address: "203.0.113.10", protocol: "icmp" }), null);
});

test("a narrower rule for the same host does not count as allowing it", () => {
  const has = (rule, wanted) =>
    hasRule({ egress: { allow: [{ domain: "a.test", ...rule }] } }, { domain: "A.test", ...wanted });
  assert(has({}, {}) && has({ ports: [22, 25] }, { ports: [22] }));
  assert(!has({}, { ports: [22] }) && !has({ methods: ["GET"] }, {}) && !has({}, { ports: [443], protocols: ["udp"] }));
  assert(!has({ ports: [22] }, {}));
});

test("a user may type a wildcard, an address or a range", () => {
  assert.deepEqual(["*.a.test", "203.0.113.10", "203.0.113.0/24", "a.test"].map(ruleFor), [
    { wildcard_domain: "*.a.test" },
    { ip: "203.0.113.10" },
    { cidr: "203.0.113.0/24" },
    { domain: "a.test" },
  ]);
});
