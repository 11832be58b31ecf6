#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG. Links the folder $MEDIA_DIR.
set -euo pipefail

if [[ -z ${MEDIA_DIR-} ]]; then
  echo "error: set MEDIA_DIR to a folder of audio or video, with subtitles beside each file." >&2
  exit 1
fi
ln -s "$MEDIA_DIR" "$1/media"
