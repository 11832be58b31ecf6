# shellcheck shell=bash
# Where this recipe's jobs run: local, or slurm, sge or pbs, each with its config in conf/.
: "${cmd_backend:=local}"

# shellcheck source=/dev/null
. "$ASRTUNE_ROOT/cmd.sh"
# That has set train_cmd, cuda_cmd and decode_cmd. Change them here, as in:
#   cuda_cmd+=" --mem 16G"
