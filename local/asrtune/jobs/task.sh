# shellcheck shell=bash
# shellcheck disable=SC2154  # the script that queue.py writes sets log, command and done_file
# One job on a queue's node. A requeued job runs this again.

rm -f "$done_file"
exec >>"$log" 2>&1
printf '# %s\n# Started at %s on %s\n#\n' "$command" "$(date)" "${SLURMD_NODENAME:-$HOSTNAME}"
export OMP_NUM_THREADS=${threads:-${SLURM_CPUS_PER_TASK:-${NSLOTS:-${NCPUS:-1}}}}

bash -o pipefail -c "$command" &
child=$!
trap 'signalled=1; kill -TERM "$child" 2>/dev/null' TERM
trap 'signalled=1; kill -USR1 "$child" 2>/dev/null' USR1
signalled=1
while ((signalled)); do
  signalled=0
  wait "$child"
  code=$?
done

echo "# Ended (code $code) at $(date), elapsed time $SECONDS seconds"
echo "$code" >"$done_file.new" && mv "$done_file.new" "$done_file"
# Grid Engine gives 99 and 100 meanings of its own.
exit $((code != 0))
