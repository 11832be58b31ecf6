#!/usr/bin/env bash
# XLS-R with a new vocabulary, on a Common Voice release in $COMMONVOICE. See README.md.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
[[ -z ${COMMONVOICE-} ]] || COMMONVOICE=$(cd "$COMMONVOICE" && pwd)
exec "$here/../../run.sh" --recipe "$here" --workdir "$here" "$@"
