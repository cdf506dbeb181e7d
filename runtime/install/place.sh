#!/usr/bin/env bash
# Installs parts of a built tree under ROOT, or removes them. Each part keeps a list of its files.
#   place.sh install ROOT VERSION PART...    the parts are `command` and `library`
#   place.sh uninstall ROOT
set -euo pipefail
umask 022
export LC_ALL=C

action=$1 root=${2/#\~\//$HOME/}
root=${root:-/}
# The command finds its files as it does in a checkout, so this folder has the same layout.
home=lib/opforge

stage_command() {
  mkdir -p "$1"/{bin,include,lib/cmake/opforge,share/doc/opforge}
  cp -R --parents ops.yaml gen templates runtime/kernel runtime/host/*.[ch] out/lib/*/*_module.so "$1/$home"
  ln -s "../$home/gen/opforge.lua" "$1/bin/opforge"
  cp runtime/install/make/opforge.mk "$1/include"
  cp runtime/install/cmake/*.cmake "$1/lib/cmake/opforge"
  sed "s/@VERSION@/$version/" runtime/install/cmake/version.cmake.in >"$1/lib/cmake/opforge/opforge-config-version.cmake"
  cp -R README.md CHANGELOG.md LICENSE docs examples "$1/share/doc/opforge"
}

stage_library() {
  mkdir -p "$1"/{include,lib/pkgconfig,share/lua/5.1,"$home"/out/lib/host}
  cp -P out/lib/libopforge.{a,so,so.*} "$1/lib"
  cp out/lib/include/*.h "$1/include"
  cp out/lib/opforge.lua "$1/share/lua/5.1"
  cp out/lib/host/* "$1/$home/out/lib/host"
  sed 's|^includedir=.*|includedir=${pcfiledir}/../../include|' out/lib/pkgconfig/opforge.pc >"$1/lib/pkgconfig/opforge.pc"
}

# Reads names relative to ROOT. Of the folders that become empty, only opforge's own go.
remove() (
  cd "$root"
  while IFS= read -r name; do
    rm -f -- "$name"
    while [[ $name == *opforge*/* ]] && name=${name%/*} && rmdir -- "$name" 2>/dev/null; do :; done
  done
)

install_part() {
  local stage=$work/$1 list=$home/$1.files
  mkdir -p "$stage/$home" "$root"
  "stage_$1" "$stage"
  (cd "$stage" && touch "$list" && find . ! -type d -printf '%P\n' | sort >"$list")
  chmod -R u=rwX,go=rX "$stage"
  if [ -f "$root/$list" ]; then
    comm -23 "$root/$list" "$stage/$list" | remove
  fi
  # The archive has no folders, so those that are there keep their modes.
  tar -C "$stage" -c -T "$stage/$list" | (cd "$root" && tar -x --touch --no-same-owner)
}

if [ "$action" = install ]; then
  version=$3 work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  for part in "${@:4}"; do
    install_part "$part"
  done
else
  for list in "$root/$home"/{library,command}.files; do
    if [ -f "$list" ]; then
      remove <"$list"
    fi
  done
fi
