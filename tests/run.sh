#!/usr/bin/env bash
# Usage: tests/run.sh [pytest arguments]
# Set up, then check style and types, then run the tests.
set -euo pipefail

cd "$(dirname "$0")/.."
local/setup.sh owsm >/dev/null
ASRTUNE_EXTRAS=dev . ./path.sh

python3 -m ruff check .
python3 -m ruff format --check .
shellcheck --external-sources ./*.sh .ci/run local/*.sh local/asrtune/jobs/*.sh tests/*.sh egs/*/*.sh egs/*/local/*.sh
python3 -m mypy
python3 -m compileall -q local # for the many processes that tests start
# Files run side by side, on a core each. Pass -n 0 for one process.
OMP_NUM_THREADS=1 python3 -m pytest -n auto --maxprocesses 4 --dist loadfile "$@"
