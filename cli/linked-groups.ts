/** Items that share a link, directly or through others, come to lie in one group. */
export function linkedGroups<T>(items: readonly T[], linksOf: (item: T) => readonly unknown[]): T[][] {
  let groups: { members: T[]; links: Set<unknown> }[] = [];
  for (const item of items) {
    const links = linksOf(item);
    const linked = groups.filter((group) => links.some((link) => group.links.has(link)));
    const members = [...linked.flatMap((group) => group.members), item];
    const joined = { members, links: new Set([...links, ...linked.flatMap((group) => [...group.links])]) };
    groups = [...groups.filter((group) => !linked.includes(group)), joined];
  }
  return groups.map(({ members }) => members);
}
