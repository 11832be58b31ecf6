#!/usr/bin/env bash
# Usage: local/setup.sh [EXTRA]
# Print the bin folder of a Python environment that has asrtune's libraries: the one that
# ASRTUNE_ENV names, or the user's active one if it has asrtune, or else .venv, which is made or
# brought up to date from .python-version and constraints.txt.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
extra=${1-}

. "$root/local/die.sh"

# Whether an interpreter is of the version that .python-version names.
is_wanted() {
  [[ $("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) == "$version" ]]
}

find_python() {
  local candidate
  for candidate in "python$version" python3 "$root/.python/bin/python3" \
    "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3 \
    "$(uv python find --no-project --system "$version" 2>/dev/null)"; do
    is_wanted "$candidate" && echo "$candidate" && return
  done
  return 1
}

# Get the interpreter with a manager that the user already has. The system's Python stays as it is.
fetch_python() {
  local tool
  for tool in uv micromamba mamba conda; do
    command -v "$tool" >/dev/null || continue
    echo "Getting Python $version with $tool." >&2
    if [[ $tool == uv ]]; then
      uv python install --quiet --no-bin "$version"
    else
      "$tool" create --yes --quiet --prefix "$root/.python" --override-channels \
        --channel conda-forge "python=$version"
    fi >&2 && return
  done
  return 1
}

make_venv() {
  local python=${PYTHON-}
  if [[ -n $python ]]; then
    is_wanted "$python" || die "PYTHON=$python is not Python $version. Name one that is, or unset it."
  else
    python=$(find_python || { fetch_python && find_python; }) ||
      die "asrtune needs Python $version. Run \`pipx run uv python install $version\`, or install it in another way, and start again."
  fi
  "$python" -m venv --clear "$venv" >&2 ||
    die "$python cannot make a virtual environment. On Debian and Ubuntu, install python$version-venv."
}

# Nothing is compiled, so a machine for which a library has no build is told so at once.
# The four exceptions are needs of ESPnet that are plain Python.
pip_install() {
  "$venv/bin/python3" -m pip install --disable-pip-version-check --constraint constraints.txt \
    --only-binary :all: --no-binary antlr4-python3-runtime,ci-sdr,distance,fast-bss-eval "$@"
}

install() {
  pip_install --editable ".${extra:+[$extra]}" || return
  [[ $extra != owsm ]] || pip_install --no-deps espnet # pyproject.toml says why it comes alone
}

if [[ -n ${ASRTUNE_ENV-} ]]; then
  [[ -x $ASRTUNE_ENV/bin/python3 ]] || die "ASRTUNE_ENV=$ASRTUNE_ENV has no bin/python3."
  cd "$ASRTUNE_ENV/bin" && pwd
  exit
fi
active=${VIRTUAL_ENV:-${CONDA_PREFIX-}}
# The copy in a wheel has no sources, and is always started from the environment that holds it.
if [[ -n $active && ! $active -ef $venv && (-x $active/bin/asrtune || ! -d $root/local/asrtune) ]]; then
  echo "$active/bin"
  exit
fi

version=$(<"$root/.python-version")
is_wanted "$venv/bin/python3" || stale=1
# An install is redone when the pins change or the clone moves.
wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" <(echo "$root") | cksum)
stamp=$venv/.installed-${extra:-base}
if [[ ${stale-} || ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
  if [[ ${stale-} ]] || ! "$venv/bin/python3" -m pip --version &>/dev/null; then
    make_venv
  fi
  what="The first time, this takes a few minutes and about 6 GB."
  [[ $extra != owsm || ! -f $venv/.installed-base ]] || what="OWSM needs ESPnet."
  echo "Installing into $venv, with Python $version. $what" >&2
  [[ -z $active || $active -ef $venv ]] ||
    echo "To use your active environment instead, stop this and run: pip install -e ." >&2
  (cd "$root" && install) >"$venv/install.log" 2>&1 || {
    tail -n 15 "$venv/install.log" >&2
    die "the install failed; $venv/install.log has all of it. Mend the cause and run again."
  }
  echo "$wanted" | tee "$venv/.installed-base" >"$stamp"
fi
echo "$venv/bin"
