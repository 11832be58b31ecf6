# shellcheck shell=bash
# shellcheck disable=SC2034  # run.sh reads the commands
# How jobs are run. Each command is called as in Kaldi: $cmd [--gpu N] JOB=1:N LOG COMMAND...
#   train_cmd   jobs that need no GPU
#   cuda_cmd    training
#   decode_cmd  decoding and quality scoring
# A site's own run.pl, slurm.pl or queue.pl can stand in for any of them. See docs/clusters.md.

: "${cmd_backend:=local}" # or slurm, sge or pbs, each with its config in conf/

launch="python3 -P -m asrtune.jobs --backend $cmd_backend"
case $cmd_backend in
  local)
    export train_cmd=$launch cuda_cmd=$launch decode_cmd=$launch
    ;;
  slurm | sge | pbs)
    export train_cmd="$launch --mem-per-thread 4G"
    export cuda_cmd="$launch --mem-per-thread 4G --threads-per-gpu 4"
    export decode_cmd="$launch --mem-per-thread 4G --num-threads 2"
    ;;
  *)
    echo "error: cmd.sh has no backend '$cmd_backend'. It has: local, slurm, sge, pbs." >&2
    exit 1
    ;;
esac
