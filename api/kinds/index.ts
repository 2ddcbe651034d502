import type { KindDefinition } from "../kind.ts";
import { appliedManifestWorkKind } from "./applied-manifest-work.ts";
import { manifestWorkKind } from "./manifest-work.ts";
import { nodeAgentKind } from "./node-agent.ts";

export const kinds: KindDefinition[] = [appliedManifestWorkKind, manifestWorkKind, nodeAgentKind];
