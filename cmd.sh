# shellcheck shell=bash
# How jobs are run. Each command is called as in Kaldi: $cmd [--gpu N] JOB=1:N LOG COMMAND...
#   train_cmd   jobs that need no GPU
#   cuda_cmd    training
#   decode_cmd  decoding

case ${cmd_backend:-local} in
  local)
    export train_cmd="python3 -P -m asrtune.jobs"
    export cuda_cmd="python3 -P -m asrtune.jobs"
    export decode_cmd="python3 -P -m asrtune.jobs"
    ;;
  *)
    echo "error: cmd.sh has no backend '$cmd_backend'. It has: local." >&2
    exit 1
    ;;
esac
