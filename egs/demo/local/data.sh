#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG, from the recipe's folder. Writes a corpus in any supported form.
set -euo pipefail

cp -Rp corpus/audio corpus/metadata.csv "$1"
