#!/usr/bin/env bash
# Usage: local/setup.sh [EXTRA]
# Print the bin folder of a Python environment that has asrtune: the user's active one if it has,
# else .venv, which is made or brought up to date from constraints.txt.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
extra=${1-}

. "$root/local/die.sh"

pip_install() {
  "$venv/bin/python3" -m pip install --disable-pip-version-check --constraint constraints.txt "$@"
}

install_extra() {
  if [[ $extra != owsm ]]; then
    pip_install --editable ".${extra:+[$extra]}"
    return
  fi
  # ESPnet 202511 asks for a setuptools that torch refuses, and runs well with a newer one.
  # So it is installed on its own, and then all else that it asks for.
  pip_install --no-deps espnet &&
    "$venv/bin/python3" -c 'import importlib.metadata as m; print(*m.requires("espnet"), sep="\n")' |
    grep -v -e '^setuptools' -e 'extra ==' |
    pip_install --editable . --requirement /dev/stdin setuptools six
}

active=${VIRTUAL_ENV:-${CONDA_PREFIX-}}
# The copy in a wheel has no sources, and is always started from the environment that holds it.
if [[ -n $active && ! $active -ef $venv && (-x $active/bin/asrtune || ! -d $root/local/asrtune) ]]; then
  echo "$active/bin"
  exit
fi

# An install is redone when the pins change or the clone moves.
wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root") | cksum)
stamp=$venv/.installed-${extra:-base}
if [[ ! -x $venv/bin/python3 || ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
  if [[ ! -x $venv/bin/python3 ]] || ! "$venv/bin/python3" -m pip --version &>/dev/null; then
    python=
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
      if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        python=$candidate
        break
      fi
    done
    [[ -n $python ]] || die "asrtune needs Python 3.11 or later. Install it, or name it in PYTHON."
    "$python" -m venv --clear "$venv" >&2 ||
      die "$python cannot make a virtual environment. On Debian and Ubuntu, install python3-venv."
  fi
  what="The first time, this takes a few minutes and about 6 GB."
  [[ $extra != owsm || ! -f $venv/.installed-base ]] ||
    what="OWSM needs ESPnet, which takes a few minutes."
  echo "Installing into $venv. $what" >&2
  [[ -z $active || $active -ef $venv ]] ||
    echo "To use your active environment instead, stop this and run: pip install -e ." >&2
  (cd "$root" && install_extra) >"$venv/install.log" 2>&1 || {
    tail -n 15 "$venv/install.log" >&2
    die "the install failed; $venv/install.log has all of it. Mend the cause and run again."
  }
  echo "$wanted" | tee "$venv/.installed-base" >"$stamp"
fi
echo "$venv/bin"
