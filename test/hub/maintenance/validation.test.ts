import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { parseAllDocuments } from "yaml";
import { crdOf } from "../../../api/crd.ts";
import { definitionOf } from "../../../api/kinds/index.ts";
import { parseSelector } from "../../../api/label-selector.ts";
import { resourceOf } from "../../../api/object.ts";
import { maintenanceOperatorConfigs, nodeMaintenances } from "../../../api/resources.ts";
import { customResourceDefinitions } from "../../../kube/built-in.ts";
import { eventually } from "../../support/wait.ts";
import { useRig } from "./rig.ts";

const withFilter = (filter) => ({ drainSpec: { podEvictionFilters: [filter] } });

describe("bad maintenance specs", () => {
  const rig = useRig();
  const tryOut = (spec) => {
    const request = { metadata: rig.at("trial"), spec: { nodeName: "a", requestorID: "a.example.com", ...spec } };
    return rig.client.create(nodeMaintenances, request, { dryRun: true });
  };

  it("are told from good selectors, which the hub can read too", async () => {
    for (const podSelector of ["", "a", "!a", "a=", "a.io/b == c, d!=e", "a in (b, c),d notin (e),!f"]) {
      await tryOut({ drainSpec: { podSelector } });
      parseSelector(podSelector);
    }
    for (const podSelector of ["app in (db", "=db", "a=b,", "a b", "a=b=c", "a=-b"]) {
      await assert.rejects(
        tryOut({ drainSpec: { podSelector } }),
        /spec.drainSpec.podSelector.*must be a label selector/,
      );
    }
  });

  it("are refused by the field's name", async () => {
    await assert.rejects(
      tryOut(withFilter({ byResourceNameRegex: "gpu(" })),
      /byResourceNameRegex.*regular expression/,
    );
    await assert.rejects(tryOut(withFilter({})), /byResourceNameRegex: Required/);
    await assert.rejects(tryOut({ waitForPodCompletion: { podSelector: "(" } }), /waitForPodCompletion.podSelector/);
    await assert.rejects(tryOut({ drainSpec: { timeoutSeconds: -1 } }), /timeoutSeconds/);
    await assert.rejects(tryOut({ requestorID: "no spaces" }), /requestorID/);
    await rig.request("fixed");
    await assert.rejects(rig.edit("fixed", { spec: { nodeName: "other" } }), /nodeName.*cannot be changed/);
    await assert.rejects(rig.edit("fixed", { spec: { requestorID: "other" } }), /requestorID.*cannot be changed/);
    for (const maxUnavailable of [-1, "half", "101%", "2"]) {
      const config = { metadata: rig.at("trial"), spec: { maxUnavailable } };
      await assert.rejects(rig.client.create(maintenanceOperatorConfigs, config), /maxUnavailable.*number of nodes/);
    }
  });

  it("stay Pending and hold no slot where the installed CRD lets them in", async () => {
    const crd = crdOf(definitionOf(nodeMaintenances));
    const install = ({ spec }) => rig.client.patch(customResourceDefinitions, crd.metadata, { spec });
    const isStrict = (key, value) =>
      key === "x-kubernetes-validations" || (key === "required" && value[0] === "byResourceNameRegex");
    await install(JSON.parse(JSON.stringify(crd, (key, value) => (isStrict(key, value) ? undefined : value))));
    try {
      const node = await rig.node();
      const bad = {
        "drainSpec.podSelector": { drainSpec: { podSelector: "app in (db" } },
        "waitForPodCompletion.podSelector": { waitForPodCompletion: { podSelector: "=" } },
        "byResourceNameRegex is invalid: .*missing closing": withFilter({ byResourceNameRegex: "gpu(" }),
        "byResourceNameRegex is invalid: it is empty": withFilter({}),
      };
      for (const [at, [cause, spec]] of Object.entries(bad).entries()) {
        await eventually(() => rig.request(node, spec, { name: `bad-${at}` }));
        await rig.reaches(`bad-${at}`, "Pending", new RegExp(cause));
      }
      assert.equal(await rig.isCordoned(node), false);
      await rig.edit("bad-0", { spec: { drainSpec: { podSelector: "app in (db)" } } });
      await rig.reaches("bad-0", "Ready");
    } finally {
      await rig.clear();
      await install(crd);
      await eventually(() => assert.rejects(tryOut(withFilter({}))));
    }
  });

  it("do not include the example", async () => {
    const documents = parseAllDocuments(await readFile("manifests/examples/maintenance.yaml", "utf8"));
    assert.equal(documents.length, 2);
    for (const object of documents.map((document) => document.toJS())) {
      const { spec } = await rig.client.create(resourceOf(object), object, { dryRun: true });
      assert.deepEqual(
        Object.keys(object.spec).filter((field) => !(field in spec)),
        [],
      );
    }
  });
});
