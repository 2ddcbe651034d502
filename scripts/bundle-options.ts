import type { BuildOptions, Plugin } from "esbuild";

// The bundled CommonJS packages call require, which an ES module lacks.
const banner =
  'import { createRequire as __createRequire } from "node:module";const require = __createRequire(import.meta.url);';

/**
 * client-node's KubeConfig imports the generated client and node-fetch, for the methods that make and configure such
 * a client. We have our own, and loading those two would cost each process several MiB.
 */
const withoutGeneratedClient: Plugin = {
  name: "without-generated-client",
  setup(build) {
    build.onResolve({ filter: /^(\.\/gen\/index\.js|node-fetch)$/ }, ({ importer, path }) =>
      importer.endsWith("/@kubernetes/client-node/dist/config.js") ? { path, namespace: "unused" } : undefined,
    );
    build.onLoad({ filter: /./, namespace: "unused" }, () => ({
      contents: "export let Headers, createConfiguration, ServerConfiguration;",
    }));
  },
};

export const bundleOptions = {
  // The agent starts evaluator.js, from beside its own code, to run users' CEL and jq.
  entryPoints: {
    nodeward: "cli/main.ts",
    evaluator: "agent/works/rules/child/main.ts",
    "filesystem-probe": "agent/filesystems/child.ts",
    salvage: "agent/backups/salvage.ts",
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
  plugins: [withoutGeneratedClient],
  // These two read their .proto files from beside their own code.
  external: ["grpc-health-check", "@grpc/reflection"],
  logLevel: "warning",
} satisfies BuildOptions;

/** The page, which `nodeward ui` serves from beside its own code. */
export const pageOptions = {
  entryPoints: { page: "ui/main.tsx", "page-style": "ui/styles/page.css", "page-icon": "ui/icon.svg" },
  outdir: bundleOptions.outdir,
  bundle: true,
  splitting: true,
  chunkNames: "page-[name]-[hash]",
  format: "esm",
  jsx: "automatic",
  loader: { ".svg": "copy", ".woff2": "file" },
  assetNames: "page-font",
  // It also selects the libraries' production builds.
  minify: true,
  logLevel: "warning",
} satisfies BuildOptions;
