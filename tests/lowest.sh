#!/usr/bin/env bash
# Usage: tests/lowest.sh [install]
# Install every library at the lower bound that pyproject.toml states, in an environment of its own.
# Then, unless told only to install, run tests that between them use each of those libraries.
set -euo pipefail

cd "$(dirname "$0")/.."
lowest=${XDG_CACHE_HOME:-$HOME/.cache}/asrtune/lowest
pins=$(sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)

if [[ ! -f $lowest/pins || $(<"$lowest/pins") != "$pins" ]]; then
  "$(local/setup.sh)/python3" -m venv --clear "$lowest"
  "$lowest/bin/python3" -m pip install --quiet --no-compile --only-binary :all: \
    --requirement <(echo "$pins") hypothesis lhotse openpyxl pytest pytest-xdist
  echo "$pins" >"$lowest/pins"
fi
[[ ${1-} != install ]] || exit 0

ASRTUNE_ENV=$lowest PYTHONPATH=$PWD/local OMP_NUM_THREADS=1 \
  "$lowest/bin/python3" -m pytest -q -n 2 --dist loadfile \
  tests/export/test_export.py::test_the_card_tells_how_the_model_was_made_and_its_code_runs \
  tests/corpus/test_{annotations,audio,forms,hub,media,table}.py tests/scoring/test_{spelling,verdicts}.py
