import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";

export interface Block {
  page: string;
  /** The page and the line of the opening fence. */
  place: string;
  language: string;
  text: string;
}

const fence = /^ *```(.*)\n([\s\S]*?)^ *```$/gm;

export const pages = [
  ...readdirSync("."),
  ...readdirSync("docs", { recursive: true, encoding: "utf8" }).map((name) => `docs/${name}`),
]
  .filter((path) => path.endsWith(".md"))
  .sort();

/** The path of the page whose file has this name. */
export function pageNamed(name: string): string {
  const page = pages.find((path) => basename(path, ".md") === name);
  assert.ok(page, `there is no page ${name}`);
  return page;
}

/** The page without its fenced blocks. */
export function proseOf(page: string): string {
  return readFileSync(page, "utf8").replace(fence, "");
}

/** Blocks marked `text` are pictures, and no examples. */
export function examplesOf(page: string): Block[] {
  const source = readFileSync(page, "utf8");
  return [...source.matchAll(fence)]
    .map(({ 1: language, 2: text, index }) => {
      const line = source.slice(0, index).split("\n").length;
      return { page, place: `${page}:${line}`, language, text };
    })
    .filter(({ language }) => language !== "text");
}

/** What the reader types: all of an `sh` block, and of a `console` block what follows the prompts. */
export function scriptOf({ language, text }: Block): string | undefined {
  if (language === "console") return text.match(/(?<=^\$ ).*/gm).join("\n");
  return language === "sh" ? text : undefined;
}
