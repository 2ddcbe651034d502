#!/bin/sh
# Usage: install-restic.sh RELEASES_URL DIR. Puts restic's own build into DIR, unless that version is on PATH already.
set -eu
version=0.18.1
case $(restic version 2>/dev/null) in "restic $version "*) exit 0 ;; esac

architecture=$(dpkg --print-architecture)
case $architecture in
  amd64) checksum=680838f19d67151adba227e1570cdd8af12c19cf1735783ed1ba928bc41f363d ;;
  arm64) checksum=87f53fddde38764095e9c058a3b31834052c37e5826d2acf34e18923c006bd45 ;;
  *) echo "no restic is pinned for $architecture: give a BASE_IMAGE that has restic $version" >&2; exit 1 ;;
esac

url=$1/v$version/restic_${version}_linux_$architecture.bz2
archive=$(mktemp)
trap 'rm "$archive"' EXIT
node --input-type=module -e '
  import { writeFile } from "node:fs/promises";
  const [url, file] = process.argv.slice(1);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot download ${url}: HTTP ${response.status}`);
  await writeFile(file, response.body);
' "$url" "$archive"
found=$(sha256sum <"$archive" | cut -d ' ' -f 1)
[ "$found" = "$checksum" ] || { echo "$url has sha256 $found, but $checksum is pinned" >&2; exit 1; }

if ! command -v bunzip2 >/dev/null; then
  apt-get -qq -o Acquire::Languages=none update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends bzip2
fi
bunzip2 <"$archive" >"$2/restic"
chmod 755 "$2/restic"
