import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { pages, proseOf } from "./pages.ts";

/** As GitHub makes them: a heading that comes again gets a number. */
function anchorsOf(page: string): string[] {
  const slugs = (proseOf(page).match(/(?<=^#+ ).*/gm) ?? []).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((each) => each === slug).length;
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

function relativeLinksOf(page: string): string[] {
  const targets = proseOf(page)
    .replace(/`[^`]*`/g, "")
    .match(/(?<=\]\()[^)\s]+/g);
  return (targets ?? []).filter((target) => !/^[a-z]+:/.test(target));
}

function resolves(page: string, link: string): boolean {
  const [path, anchor] = link.split("#");
  const file = path === "" ? page : join(dirname(page), path);
  return existsSync(file) && (anchor === undefined || anchorsOf(file).includes(anchor));
}

describe("the manual's links", () => {
  it("lead to files and headings that exist", () => {
    const links = pages.flatMap((page) => relativeLinksOf(page).map((link) => ({ page, link })));
    assert.ok(links.length > pages.length);
    assert.deepEqual(
      links.filter(({ page, link }) => !resolves(page, link)),
      [],
    );
  });

  it("lead from the README to every page", () => {
    const listed = ["README.md", ...relativeLinksOf("README.md")];
    assert.deepEqual(
      pages.filter((page) => !listed.includes(page)),
      [],
    );
  });

  it("count as broken when the file or the heading is missing", () => {
    const links = ["sandbox.md#sandboxjson", "sandbox.md#absent", "absent.md", "#absent"];
    assert.deepEqual(
      links.map((link) => resolves("docs/start.md", link)),
      [true, false, false, false],
    );
  });
});

describe("the manual's text", () => {
  it("has no table cell of more than 120 characters", () => {
    const rows = pages.flatMap((page) => proseOf(page).match(/^\|.*/gm) ?? []);
    const cells = rows.flatMap((row) => row.replace(/\]\([^)]*\)|[[`*]/g, "").split(/(?<!\\)\|/));
    assert.ok(cells.length > 0);
    assert.deepEqual(
      cells.filter((cell) => /\w/.test(cell) && cell.trim().length > 120),
      [],
    );
  });

  it("names only files and folders of the source that exist", () => {
    const path = /(?<=`)(agent|api|cli|diagnosis|hub|kube|manifests|proto|scripts|test)\/[a-z\d./-]*(?=`)/g;
    const named = pages.filter((page) => page !== "CHANGELOG.md").flatMap((page) => proseOf(page).match(path) ?? []);
    assert.ok(named.length > 0);
    assert.deepEqual(
      named.filter((each) => !existsSync(each)),
      [],
    );
  });
});
