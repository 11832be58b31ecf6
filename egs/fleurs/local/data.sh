#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG. Links the language in $FLEURS, or else downloads it.
set -euo pipefail

out=$1
case $2 in # where FLEURS has another code
  zh) code=cmn ;;
  no) code=nb ;;
  tl) code=fil ;;
  *) code=$2 ;;
esac

source=${FLEURS-}
if [[ -z $source ]]; then
  source=$out/.download
  hf download google/fleurs --repo-type dataset --include "data/${code}_*" --local-dir "$source"
fi
folder=$(find -L "$source" -maxdepth 2 -type d -name "${code}_*" -not -path "*/.cache/*" -print -quit)
if [[ -z $folder ]]; then
  echo "error: FLEURS has no folder ${code}_* in $source." >&2
  exit 1
fi

mkdir -p "$out/audio"
for split in train dev test; do
  cp "$folder/$split.tsv" "$out"
  if [[ -d $folder/audio/$split ]]; then
    ln -s "$folder/audio/$split" "$out/audio/$split"
  else
    tar -xzf "$folder/audio/$split.tar.gz" -C "$out/audio"
  fi
done
rm -rf "$out/.download"
