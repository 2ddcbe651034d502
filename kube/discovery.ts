import { apiVersionOf, type Resource } from "../api/object.ts";
import { ignoring } from "./api-error.ts";
import { apiPath, type KubeClient, pathSegment } from "./client.ts";

export interface ServedResource extends Resource {
  /** Whether status is a subresource, which a write to the object itself cannot set. */
  hasStatus: boolean;
  verbs?: string[];
}

interface GroupVersion {
  group: string;
  version: string;
}

interface ResourceList {
  resources: { name: string; kind: string; namespaced: boolean; verbs?: string[] }[];
}

/** Finds where kinds are served. What it has found it remembers; what it has not, it asks for again. */
export class Discovery {
  readonly #client: KubeClient;
  readonly #known = new Map<string, ServedResource[]>();
  readonly #asking = new Map<string, Promise<ServedResource[]>>();

  constructor(client: KubeClient) {
    this.#client = client;
  }

  async find(api: GroupVersion, kind: string): Promise<ServedResource | undefined> {
    const isIt = (resource: ServedResource): boolean => resource.kind === kind;
    return this.#known.get(apiVersionOf(api))?.find(isIt) ?? (await this.#ask(api)).find(isIt);
  }

  /** For when a request suggests that a resource is no longer served. */
  forget(api: GroupVersion): void {
    this.#known.delete(apiVersionOf(api));
  }

  /** The same resource in another version, if its own is no longer served. */
  async moved(resource: Resource): Promise<ServedResource | undefined> {
    const isIt = ({ plural }: ServedResource): boolean => plural === resource.plural;
    if (resource.group === "" || (await this.#ask(resource)).some(isIt)) return undefined;
    return this.findInGroup(resource.group, isIt);
  }

  /** In the `likely` version if that serves it, and else in the most preferred one that does. */
  async findInGroup(
    group: string,
    isIt: (resource: ServedResource) => boolean,
    likely?: string,
  ): Promise<ServedResource | undefined> {
    const known = likely && this.#known.get(apiVersionOf({ group, version: likely }))?.find(isIt);
    if (known) return known;
    for (const version of await this.#versionsOf(group)) {
      const found = (await this.#ask({ group, version })).find(isIt);
      if (found) return found;
    }
    return undefined;
  }

  /** The API groups' names, with the empty one of the core group. */
  async groups(): Promise<string[]> {
    const { groups } = await this.#client.request<{ groups: { name: string }[] }>({ method: "GET", path: "/apis" });
    return ["", ...groups.map(({ name }) => name)];
  }

  /** Each of the group's resources once, in its most preferred version. */
  async resourcesOf(group: string): Promise<ServedResource[]> {
    const versions = await Promise.all((await this.#versionsOf(group)).map((version) => this.#ask({ group, version })));
    return [
      ...new Map(
        versions
          .flat()
          .reverse()
          .map((each) => [each.plural, each]),
      ).values(),
    ];
  }

  async #versionsOf(group: string): Promise<string[]> {
    if (group === "") return ["v1"];
    const request = this.#client.request<{ versions: { version: string }[] }>({
      method: "GET",
      path: `/apis/${pathSegment(group)}`,
    });
    return (await ignoring([404], request))?.versions.map(({ version }) => version) ?? [];
  }

  #ask(api: GroupVersion): Promise<ServedResource[]> {
    const key = apiVersionOf(api);
    const asking = this.#asking.get(key) ?? this.#fetch(api).finally(() => this.#asking.delete(key));
    this.#asking.set(key, asking);
    return asking;
  }

  async #fetch({ group, version }: GroupVersion): Promise<ServedResource[]> {
    const path = apiPath({ group, version });
    const { resources = [] } =
      (await ignoring([404], this.#client.request<ResourceList>({ method: "GET", path }))) ?? {};
    const names = new Set(resources.map(({ name }) => name));
    const served = resources
      .filter(({ name }) => !name.includes("/"))
      .map(({ name, kind, namespaced, verbs }) => ({
        group,
        version,
        plural: name,
        kind,
        namespaced,
        verbs,
        hasStatus: names.has(`${name}/status`),
      }));
    if (served.length > 0) this.#known.set(apiVersionOf({ group, version }), served);
    else this.forget({ group, version });
    return served;
  }
}
