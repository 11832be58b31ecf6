#!/usr/bin/env bash
# whisper-tiny on 21 minutes of Italian telephone prompts. Takes the options of the top run.sh.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
exec "$here/../../run.sh" --recipe "$here" --workdir "$here" "$@"
