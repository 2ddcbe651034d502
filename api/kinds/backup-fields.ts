import { z } from "zod";
import { withRules } from "../kind.ts";

/** Schemas that the backup kinds share. */

function cronField(value: string): string {
  const term = `([*?]|(${value})(-(${value}))?)(/[1-9][0-9]?)?`;
  return `${term}(,${term})*`;
}

const cronFields = [
  "[0-5]?[0-9]",
  "[01]?[0-9]|2[0-3]",
  "0?[1-9]|[12][0-9]|3[01]",
  "0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
  "[0-7]|sun|mon|tue|wed|thu|fri|sat",
].map(cronField);

export const cronSchedule = withRules(z.string().max(128), [
  `self.matches('(?i)^(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|${cronFields.join(" +")})$')`,
  "must be a minute, an hour, a day of the month, a month and a weekday, as in '0 3 * * *', or a word such as @daily",
]);

/** The API server fails the rule for a zone that it does not know. */
export const timeZone = withRules(z.string().min(1).max(64), [
  "self.matches('^[A-Z][A-Za-z0-9/_+-]*$') && self != 'Local' && timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0",
  "must be a time zone's name, such as Europe/Berlin",
]);

export const namespaceName = z
  .string()
  .max(63)
  .regex(/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/);
