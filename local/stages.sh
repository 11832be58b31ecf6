# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034  # the options are run.sh's variables
# Sourced by run.sh: how a stage is run. The stages themselves are in local/asrtune/stages.

plan=() commands=()

# With -P, a file in the working folder never stands in for a library.
step() {
  python3 -P -m asrtune.stages "$@"
}

# open_experiment ACTION
# Resolve and check the options with that action of asrtune.stages, move to the working folder, and
# lock the experiment.
# Sets $ngpu and $nodes_option, $fetches to whether a recipe makes the corpus, and $scorers to the
# number of scoring models.
open_experiment() {
  ((stage <= stop_stage)) || die "--stage $stage is after the last stage to run, $stop_stage."
  # Stage 2 takes a moment, and a new tag or method on prepared data needs it.
  ((stage != 3)) || stage=2

  local answer banner why_cpu
  answer=$(step "$1" "$root" "$stage" ${given[@]+"${given[@]}"})
  {
    read -r ngpu num_nodes fetches scorers && read -r tag && read -r settings
    IFS= read -r workdir && read -r why_cpu && banner=$(cat)
  } <<<"$answer"
  cd "$workdir" || exit
  exec 9>>"exp/$tag/.lock"
  run=$(python3 -P -m asrtune.experiment.lock 9 "$workdir/exp/$tag")
  export ASRTUNE_BACKEND=$cmd_backend
  write_job_script
  nodes_option=
  ((num_nodes == 1)) || nodes_option="--num_nodes $num_nodes"
  echo "$banner"
  check_devices "$why_cpu"
}

# check_devices WHY_CPU
# Say so if no GPU will be used. Stop now if this machine's GPUs are needed, and would fail later.
check_devices() {
  if [[ $cuda_cmd != *"asrtune.jobs --backend local"* ]]; then
    ((ngpu)) || echo "Its jobs ask for no GPU; --ngpu 1 would."
  elif ((!ngpu)); then
    echo "It runs on the CPU, since $1."
  elif ((stage <= 3 && 3 <= stop_stage)) && [[ ! -d exp/$tag/model ]]; then
    step work "$settings" train 0 "$run"
  elif ((stage <= 4 && 4 <= stop_stage)) && [[ ! -d exp/$tag/decode ]]; then
    step work "$settings" decode 0 "$run"
  fi
}

# A queue may pass no environment on to a job. Secrets are left out, and no job needs them.
write_job_script() {
  {
    declare -p PATH PYTHONPATH PYTHONUTF8 PYTHONUNBUFFERED TOKENIZERS_PARALLELISM \
      HF_HUB_DISABLE_TELEMETRY ORT_DISABLE_TELEMETRY USE_HUB_KERNELS "${!MALLOC_@}"
    declare -p HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE LD_LIBRARY_PATH 2>/dev/null || true
    echo 'exec python3 -P -m asrtune.stages work "$@"'
  } >"exp/$tag/log/job.sh"
}

# add_stage NUMBER NAME CMD
add_stage() {
  ((stage <= $1 && $1 <= stop_stage)) || return 0
  plan+=("$1:$2")
  commands+=("$3")
}

# One call of Python finishes a stage, and passes over all that follow and are up to date.
run_stages() {
  local answer name place=-1 jobs
  ((${#plan[@]})) || return 0
  while true; do
    { answer=$(step advance "$settings" "$place" "${plan[@]}" 3>&1 >&4); } 4>&1
    [[ -n $answer ]] || return 0
    read -r place name jobs <<<"$answer"
    # Paths are relative, because CMD would replace a JOB in the name of a folder above.
    ${commands[place]} JOB=1:"$jobs" "exp/$tag/log/$name.JOB.log" \
      bash "exp/$tag/log/job.sh" "$settings" "$name" JOB "$run" 9>&-
  done
}
