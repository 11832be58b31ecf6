#!/usr/bin/env bash
# Takes every option of `asrtune run`; see --help. conf/recipe.yaml has this recipe's defaults.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/path.sh"
command -v asrtune >/dev/null || {
  echo "error: asrtune is not on PATH. Activate its environment, or name its folder in path.sh." >&2
  exit 1
}
exec asrtune run --recipe "$here" --workdir "$here" "$@"
