#!/usr/bin/env bash
# Usage: local/evaluate.sh BACKEND RECIPE NAME=VALUE...
# The stages of `asrtune evaluate`, which starts this. BACKEND and RECIPE may be empty.
# shellcheck disable=SC2034  # cmd.sh and local/stages.sh read the variables
set -euo pipefail

cmd_backend=$1 recipe=$2 given=("${@:3}") stage=1 stop_stage=2

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
. "$root/local/die.sh"
ASRTUNE_ROOT=$root
[[ -f $recipe/cmd.sh && -n $recipe ]] && cmd_sh=$recipe/cmd.sh || cmd_sh=$root/cmd.sh
# shellcheck source=cmd.sh
. "$cmd_sh"
. "$root/path.sh"
. "$root/local/stages.sh"

open_experiment candidates
add_stage 1 prepare  "$train_cmd"
add_stage 2 evaluate "$decode_cmd --gpu $((ngpu > 0))"
run_stages
