#!/usr/bin/env bash
# Writes a release into FOLDER. The same sources give the same bytes.
#   package.sh dist FOLDER VERSION
#   package.sh deb FOLDER VERSION 'LUA PACKAGES' PART...
set -euo pipefail
umask 022
export LC_ALL=C

action=$1 folder=$2 version=$3 work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# An unpacked archive has no history, but all its files have the date of the commit that it was made from.
if [ -e .git ]; then
  sources() { git ls-files -z; }
  date=$(git log -1 --format=%ct)
else
  sources() { find . -path './out/*' ! -path ./out/README.md -prune -o ! -type d -printf '%P\0'; }
  date=$(stat -c %Y Makefile)
fi
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$date}

make_dist() {
  result=opforge-$version.tar.gz
  sources | sort -z | tar -c --null -T - --transform "s|^|opforge-$version/|S" --mtime "@$SOURCE_DATE_EPOCH" \
    --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX | gzip -n >"$work/$result"
}

make_deb() {
  local tree=$work/debian/opforge architecture binaries libraries
  architecture=$(dpkg --print-architecture)
  result=opforge_${version}_$architecture.deb
  runtime/install/place.sh install "$tree/usr" "$version" "${@:2}"
  rm "$tree"/usr/lib/opforge/*.files
  mv "$tree"/usr/share/doc/opforge/{LICENSE,copyright}
  mkdir "$tree/DEBIAN"
  if [ -e "$tree/usr/lib/libopforge.so" ]; then
    echo "libopforge 0 opforge (>= $version)" >"$tree/DEBIAN/shlibs"
    echo "activate-noawait ldconfig" >"$tree/DEBIAN/triggers"
  fi
  mapfile -t binaries < <(find "$tree/usr/lib" -type f \( -name 'libopforge.so*' -o -path "$tree/usr/lib/opforge/out/*" \))
  touch "$work/debian/control"
  libraries=$(cd "$work" && dpkg-shlibdeps -O -xopforge --warnings=0 "${binaries[@]}")
  cat >"$tree/DEBIAN/control" <<EOF
Package: opforge
Version: $version
Architecture: $architecture
Maintainer: The opforge authors
Installed-Size: $(du -sk --apparent-size "$tree/usr" | cut -f1)
Depends: ${1// /, }, ${libraries#*=}
Recommends: gcc | c-compiler, libc6-dev, libpthreadpool-dev
Section: devel
Priority: optional
Description: generator of SIMD C kernels for neural networks
 opforge turns an ONNX model or a YAML description of a network into C for its
 forward pass, its gradients and its training step.
EOF
  dpkg-deb --root-owner-group --build "$tree" "$work/$result" >/dev/null
}

"make_$action" "${@:4}"
mkdir -p "$folder"
mv "$work/$result" "$folder"
echo "$folder/$result"
