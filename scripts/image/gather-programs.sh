#!/bin/sh
# Usage: gather-programs.sh DIR PROGRAM... Makes a root filesystem of these programs and their libraries.
set -eu
root=$1
shift

mkdir -p "$root/etc" "$root/run" "$root/var/lib/dpkg/status.d"
mkdir -m 1777 "$root/tmp"
for dir in bin sbin lib lib64; do
  mkdir -p "$root/usr/$dir"
  ln -s "usr/$dir" "$root/$dir"
done

# Copies a file to its real place, and links it to the name by which it is called.
add() {
  real=$(realpath "$1")
  called=$(realpath "$(dirname "$1")")/$(basename "$1")
  mkdir -p "$root${real%/*}" "$root${called%/*}"
  [ -e "$root$real" ] || cp -p "$real" "$root$real"
  [ "$called" = "$real" ] || ln -sfn "$real" "$root$called"
  echo "$real"
}

files=
for name in "$@"; do
  program=$(command -v "$name") || { echo "$name is not installed" >&2; exit 1; }
  # ldd fails on a program that needs no library.
  needs=$(ldd "$(realpath "$program")" 2>/dev/null) || needs=
  for file in "$program" $(echo "$needs" | grep -o '/[^ ]*'); do files="$files $(add "$file")"; done
done

# Scanners and licences want to know which packages the files came from. dpkg knows some without their /usr.
for package in $(dpkg-query -S $files $(echo "$files" | sed 's| /usr/| /|g') 2>/dev/null | sed '/^diversion/d; s/: .*//' | sort -u); do
  name=${package%:*}
  dpkg-query -s "$package" >"$root/var/lib/dpkg/status.d/$name"
  [ ! -e "/usr/share/doc/$name/copyright" ] || install -D -m 644 "/usr/share/doc/$name/copyright" "$root/usr/share/doc/$name/copyright"
done
