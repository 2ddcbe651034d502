import assert from "node:assert/strict";
import { Environment } from "@marcbachmann/cel-js";
import fc from "fast-check";
import { addQuantities, addSemver } from "../../../../agent/works/rules/child/cel-formats.ts";
import { addAddresses, parseUrl } from "../../../../agent/works/rules/child/cel-network.ts";
import { holds } from "../../../support/properties.ts";

const environment = new Environment({ unlistedVariablesAreDyn: true });
for (const add of [addAddresses, addQuantities, addSemver]) add(environment);

describe("what CEL's libraries read", () => {
  it("takes an IPv6 address for the same wherever its zeros are left out", () => {
    const same = environment.parse("ip(short) == ip(long) && cidr(short + '/128').containsIP(long)");
    const groups = fc.array(fc.constantFrom("0", "1", "a0", "fe80"), { maxLength: 3 });
    holds(fc.tuple(groups, groups), ([head, tail]) => {
      const long = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail].join(":");
      assert.ok(same({ short: `${head.join(":")}::${tail.join(":")}`, long }));
      assert.equal(
        environment.evaluate("string(ip(long))", { long }),
        new URL(`http://[${long}]`).hostname.slice(1, -1),
      );
    });
  });

  it("takes a quantity for the same in any unit", () => {
    const same = environment.parse("quantity(left) == quantity(right)");
    const units = fc.constantFrom(
      ["k", "", 1000],
      ["", "m", 1000],
      ["Mi", "Ki", 1024],
      ["Ki", "", 1024],
      ["G", "e6", 1000],
    );
    holds(fc.tuple(fc.integer(), units), ([eighths, [large, small, factor]]) =>
      same({ left: `${eighths / 8}${large}`, right: `${(eighths / 8) * factor}${small}` }),
    );
  });

  it("orders versions as semver.org does, whatever their build", () => {
    const order = environment.parse("semver(left).compareTo(semver(right))");
    const early = ["alpha", "alpha.1", "alpha.beta", "beta", "beta.2", "beta.11", "rc.1"].map((tag) => `1.0.0-${tag}`);
    const ascending = [...early, "1.0.0", "1.2.0", "1.10.0", "2.0.0"];
    holds(fc.tuple(fc.shuffledSubarray(ascending), fc.constantFrom("", "+a.01")), ([versions, build]) => {
      const sorted = versions.toSorted((left, right) => Number(order({ left: left + build, right })));
      assert.deepEqual(
        sorted,
        ascending.filter((version) => versions.includes(version)),
      );
    });
  });

  it("finds the host, port and path of a URL, whoever its user is", () => {
    const parts = fc.tuple(
      fc.constantFrom("", "a.b:1@"),
      fc.constantFrom("Example.com", "[::1]"),
      fc.nat(65_535),
      fc.constantFrom("", "/a@b:2", "//c"),
    );
    holds(parts, ([user, host, port, path]) => {
      const url = parseUrl(`https://${user}${host}:${port}${path}?q=/@`);
      assert.deepEqual([url.host, url.port, url.path, url.query], [`${host}:${port}`, `${port}`, path, "q=/@"]);
    });
  });
});
