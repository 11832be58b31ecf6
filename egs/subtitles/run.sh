#!/usr/bin/env bash
# Whisper in two phases, on the media and subtitles in $MEDIA_DIR. See README.md.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
[[ -z ${MEDIA_DIR-} ]] || MEDIA_DIR=$(cd "$MEDIA_DIR" && pwd)
exec "$here/../../run.sh" --recipe "$here" --workdir "$here" "$@"
