#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG. Links the folder $CSV_DIR.
set -euo pipefail

if [[ -z ${CSV_DIR-} ]]; then
  echo "error: set CSV_DIR to a folder of CSV files of audio path, text and CTC text." >&2
  exit 1
fi
ln -s "$CSV_DIR" "$1/csv"
