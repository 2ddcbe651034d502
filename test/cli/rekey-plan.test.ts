import assert from "node:assert/strict";
import { passphrasesIn } from "../../api/encryption.ts";
import { newSealingKey, seal, unseal } from "../../api/rekey.ts";
import { planRekey } from "../../cli/volume/rekey-plan.ts";

const [march, now] = ["CRYPTO_KEY_UNTIL_20300301T000000.000Z", "CRYPTO_KEY_UNTIL_20300601T000000.000Z"];
const secretOf = (values: object, more = {}) => ({
  metadata: { namespace: "keys", name: "shop", ...more },
  data: Object.fromEntries(Object.entries(values).map(([key, value]) => [key, btoa(value)])),
});
const pvOf = (name: string, secret: string) => ({
  spec: {
    claimRef: { namespace: "shop", name },
    csi: {
      driver: "csi.nodeward.dev",
      volumeHandle: `pvc-${name}`,
      volumeAttributes: { "nodeward.dev/encrypted": "true" },
      nodeStageSecretRef: { namespace: "keys", name: secret },
    },
  },
});
const backupOf = (name: string, cutAt: string, keySecret = "keys/shop") => ({
  metadata: { namespace: "shop", name },
  status: { cutAt, content: "luks", claim: { keySecret } },
});
const marks = { "nodeward.dev/key-secret": "keys/shop", "nodeward.dev/cut-at": "2030-04-01T00:00:00Z" };
const survey = {
  secret: secretOf({ CRYPTO_KEY_VALUE: "second", [march]: "first" }),
  pvs: [pvOf("db", "shop"), pvOf("logs", "shop"), pvOf("other", "other")],
  volumes: [{ metadata: { name: "kept", annotations: { "nodeward.dev/replaced": "shop/db" } } }, { metadata: {} }],
  snapshots: [{ metadata: { name: "april", annotations: marks } }, { metadata: { name: "plain" } }],
  backups: [backupOf("january", "2030-01-01T00:00:00Z"), backupOf("foreign", "2030-01-01T00:00:00Z", "keys/other")],
};
const plan = (passphrase?: string, more = {}) => planRekey({ ...survey, ...more }, passphrase, Date.UTC(2030, 5));
const needs = ({ oldCopies }) => Object.fromEntries(oldCopies.map((copy) => [copy.name, copy.needs]));

describe("planning a change of passphrase", () => {
  it("takes every volume of the Secret, and says which entry each old copy needs", () => {
    const planned = plan("third");
    assert.deepEqual([planned.keptAs, planned.volumes.map(({ claim }) => claim)], [now, ["shop/db", "shop/logs"]]);
    assert.deepEqual(needs(planned), { april: now, "shop/january": march, kept: undefined });
    assert.doesNotMatch(JSON.stringify(planned), /first|second|third/);
  });

  it("leaves a Secret alone that has the new passphrase already", () => {
    assert.deepEqual(plan("second"), plan());
    assert.deepEqual([plan().keptAs, needs(plan())], [undefined, { "shop/january": march, kept: undefined }]);
  });

  it("refuses a Secret that it cannot change for good, or that gives it nothing to do", () => {
    const only = { CRYPTO_KEY_VALUE: "first" };
    const ownerReferences = [{ kind: "ExternalSecret", name: "vault", controller: true }];
    assert.throws(() => plan("new", { secret: secretOf(only, { ownerReferences }) }), /kept by ExternalSecret vault/);
    assert.throws(() => plan("new", { secret: { ...secretOf(only), immutable: true } }), /is immutable/);
    assert.throws(() => plan("new", { secret: secretOf({}) }), /has no CRYPTO_KEY_VALUE/);
    assert.throws(() => plan(undefined, { secret: secretOf(only) }), /give a new one with --new-key-file/);
  });
});

describe("a Secret's passphrases", () => {
  it("are the current one and then the newest, and the current one is never also a former one", () => {
    const values = { [march]: "a", [now]: "b", CRYPTO_KEY_UNTIL_x: "c", CRYPTO_KEY_VALUE: "c", other: "d" };
    assert.deepEqual(passphrasesIn(values), ["c", "b", "a"]);
    assert.equal(passphrasesIn({ ...values, CRYPTO_KEY_VALUE: "" }), undefined);
  });

  it("are sealed for one key and one volume", () => {
    const key = newSealingKey();
    const sealed = seal(["new\n", "öld"], key.publicKey, "uuid");
    assert.deepEqual(unseal(sealed, key, "uuid"), ["new\n", "öld"]);
    const wrong = [unseal(sealed, newSealingKey(), "uuid"), unseal(sealed, key, "other"), unseal("a.b", key, "uuid")];
    assert.deepEqual(wrong, [undefined, undefined, undefined]);
  });
});
