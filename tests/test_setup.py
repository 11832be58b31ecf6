"""How local/setup.sh finds its Python. Scripts stand in for the interpreters and installers."""

import shutil

import pytest

import forms
from helpers import ROOT, call

WANTED = (ROOT / ".python-version").read_text().strip()
PYTHON = """#!/bin/bash
case "$1 $2" in
  "-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python3" ;;
  "-m pip") echo "{0} $*" >> "$HOME/pip.log" ;;
  *) echo {0} ;;
esac
"""


def write_program(path, script):
    forms.write(path, script).chmod(0o755)


@pytest.fixture
def setup(tmp_path):
    """Runs set-up on a machine whose only Python is 3.15."""
    for name in (".python-version", "pyproject.toml", "constraints.txt", "local/die.sh"):
        forms.write(tmp_path / "clone" / name, (ROOT / name).read_text())
    script = shutil.copy(ROOT / "local/setup.sh", tmp_path / "clone/local")
    write_program(tmp_path / "bin/python3", PYTHON.format("3.15"))
    for tool in ("bash", "dirname", "cat", "cksum", "tee", "tail", "rm", "mkdir", "cp"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    unset = dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYTHON"), "")
    machine = unset | {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path), "ASRTUNE_ENV": ""}
    return lambda **more: call(tmp_path, script, **machine | more)


def installs(folder):
    return [line for line in (folder / "pip.log").read_text().splitlines() if "install" in line]


@pytest.mark.parametrize(
    "place", [f"bin/python{WANTED}", f".pyenv/versions/{WANTED}.2/bin/python3"]
)
def test_the_named_python_replaces_a_venv_of_another_and_compiles_nothing(setup, tmp_path, place):
    write_program(tmp_path / place, PYTHON.format(WANTED))
    write_program(tmp_path / "clone/.venv/bin/python3", PYTHON.format("3.11"))
    for _ in range(2):
        assert setup().stdout == f"{tmp_path}/clone/.venv/bin\n"
    (install,) = installs(tmp_path)
    assert install.startswith(WANTED) and "--only-binary :all:" in install


def test_a_manager_that_the_user_has_gets_the_python(setup, tmp_path):
    write_program(tmp_path / "fetched/bin/python3", PYTHON.format(WANTED))
    write_program(tmp_path / "bin/micromamba", '#!/bin/bash\ncp -r "$HOME/fetched" "$5"\n')
    assert setup().returncode == 0
    assert installs(tmp_path)[0].startswith(WANTED)


@pytest.mark.parametrize(
    ("python", "remedy"), [("", f"uv python install {WANTED}"), ("python3", "or unset it")]
)
def test_without_the_python_one_line_says_how_to_get_it(setup, tmp_path, python, remedy):
    write_program(old := tmp_path / "clone/.venv/bin/python3", PYTHON.format("3.11"))
    result = setup(PYTHON=python)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and remedy in line and old.exists()


def test_an_environment_that_is_named_is_used_as_it_is(setup, tmp_path):
    assert setup(ASRTUNE_ENV=str(tmp_path)).stdout == f"{tmp_path}/bin\n"
    assert not (tmp_path / "pip.log").exists()
