import { chmod, rm } from "node:fs/promises";
import { build } from "esbuild";

// The bundled CommonJS packages call require, which an ES module lacks.
const banner =
  'import { createRequire as __createRequire } from "node:module";const require = __createRequire(import.meta.url);';

await rm("dist", { recursive: true, force: true });
await build({
  entryPoints: {
    nodeward: "cli/main.ts",
    evaluator: "agent/works/rules/child/main.ts",
    "filesystem-probe": "agent/filesystems/child.ts",
  },
  outdir: "dist",
  bundle: true,
  // Each command loads only its own chunks.
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  minifyWhitespace: true,
  minifySyntax: true,
  banner: { js: banner },
  // These two read their .proto files from beside their own code.
  external: ["grpc-health-check", "@grpc/reflection"],
  logLevel: "warning",
});
await chmod("dist/nodeward.js", 0o755);
