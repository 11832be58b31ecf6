#!/usr/bin/env bash
# Granite TurboCTC on FLEURS: German, or any of its languages by --lang. See README.md.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
[[ -z ${FLEURS-} ]] || FLEURS=$(cd "$FLEURS" && pwd)
exec "$here/../../run.sh" --recipe "$here" --workdir "$here" "$@"
