# shellcheck shell=bash
# How a shell script reports a mistake.

die() {
  echo "error: $*" >&2
  exit 1
}
