#!/usr/bin/env bash
# OWSM with LoRA, on the folder of CSV files in $CSV_DIR. See README.md.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
[[ -z ${CSV_DIR-} ]] || CSV_DIR=$(cd "$CSV_DIR" && pwd)
exec "$here/../../run.sh" --recipe "$here" --workdir "$here" "$@"
