import { chmod, rm } from "node:fs/promises";
import { build } from "esbuild";
import { bundleOptions } from "./bundle-options.ts";

await rm("dist", { recursive: true, force: true });
await build(bundleOptions);
await chmod("dist/nodeward.js", 0o755);
