#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG. Links the language's folder in $COMMONVOICE.
set -euo pipefail

if [[ -z ${COMMONVOICE-} ]]; then
  echo "error: download Common Voice from Mozilla, unpack it, and set COMMONVOICE to its folder." >&2
  exit 1
fi
found=$(find -L "$COMMONVOICE" -maxdepth 2 -type d \( -name "$2" -o -name "$2-[A-Za-z]*" \))
if [[ -z $found || $found == *$'\n'* ]]; then
  echo "error: COMMONVOICE must hold one folder for $2, or be it. Found: ${found:-none}" >&2
  exit 1
fi
ln -s "$found" "$1/release"
