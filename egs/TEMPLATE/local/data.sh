#!/usr/bin/env bash
# Usage: local/data.sh DIR LANG, from the recipe's folder. It runs again when it changes, or when
# a variable, a file or a folder that it names does.
#
# For a corpus that must be fetched or reshaped: write it into DIR in any supported form, such as
# a metadata.csv with the columns audio and text. One that is ready needs no script. Name it with
# --data, or as `data:` in conf/recipe.yaml.
set -euo pipefail

echo "This recipe has no corpus yet. Run ./run.sh --data PATH, or fill in local/data.sh." >&2
exit 1
