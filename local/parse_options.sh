# shellcheck shell=bash
# Sourced by run.sh. An option is a line `name=default  # help` of that script, and is written
# --name value or --name=value, with - and _ alike. `given` collects those meant for Python.

declaration='^([a-z_]+)=([^ ]*) +# (.*)$'
names=" "
help=
while IFS= read -r line; do
  if [[ $line =~ $declaration ]]; then
    names+="${BASH_REMATCH[1]} "
    printf -v line '  --%-17s%s%s' "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]}" \
      "${BASH_REMATCH[2]:+; default ${BASH_REMATCH[2]}}"
    help+=$line$'\n'
  elif [[ $line == "# shellcheck"* ]]; then
    [[ $names != " " ]] || help+=$'\nOptions:\n'
  elif [[ $line == "#" || $line == "# "* ]]; then
    help+=${line:2}$'\n'
  fi
done <"${BASH_SOURCE[1]}"

given=()
while (($#)); do
  case $1 in
    -h | --help) printf '%s' "$help" && exit 0 ;;
    --*=*) option=${1%%=*} value=${1#*=} && shift ;;
    --*) option=$1 value=${2-} && shift $(($# > 1 ? 2 : 1)) ;;
    *) die "'$1' is not an option. Put quotes round a value with spaces, or see --help." ;;
  esac
  name=${option#--}
  name=${name//-/_}
  [[ $name != *" "* && $names == *" $name "* ]] || die "there is no option $option. See --help."
  [[ -n $value && $value != --* ]] || die "$option needs a value."
  case $name in
    stage | stop_stage)
      [[ $value =~ ^[0-9]{1,9}$ ]] || die "$option needs a stage's number, not '$value'."
      value=$((10#$value))
      ;;
    cmd_backend) ;;
    *) given+=("$name=$value") ;;
  esac
  printf -v "$name" %s "$value"
done
