import { z } from "zod";
import { int64, withRules } from "../kind.ts";

/** Schemas that the storage kinds share. */

export const quantity = z.union([z.int(), z.string()]);

export const sizeOrPercentage = z.union([
  z.int(),
  z.string().regex(/^([0-9]{1,20}(\.[0-9]{1,9})?(E|P|T|G|M|k|Ei|Pi|Ti|Gi|Mi|Ki)?|[1-9][0-9]?%|100%)$/),
]);

export const objectName = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/);

/** What LVM accepts, except that a leading dash or dot is never allowed. */
export const lvmName = z
  .string()
  .max(127)
  .regex(/^[A-Za-z0-9_+][A-Za-z0-9_+.-]*$/);

export const observedGeneration = int64.optional().describe("The generation of the spec that the status describes.");

/** `immutable` on an optional field does not keep it from being added or dropped. */
export function withFixedPresence<T extends z.ZodType>(schema: T, ...fields: string[]): T {
  const earlier = (schema.meta()?.["x-kubernetes-validations"] ?? []) as { rule: string; message: string }[];
  return withRules(
    schema,
    ...earlier.map(({ rule, message }): [string, string] => [rule, message]),
    ...fields.map((field): [string, string] => [
      `has(self.${field}) == has(oldSelf.${field})`,
      `${field} cannot be added or dropped`,
    ]),
  );
}
