"""python3 -m asrtune.environment: detect a broken installation before any work is done."""

import hashlib
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

# Training needs the libraries that are imported outright. Those in the loop may be absent.
_IMPORT_CHECK = """
import anyascii, av, kaldiio, langcodes, psutil, pydantic, rapidfuzz, regex, soundfile, soxr, tqdm
import accelerate, jinja2, language_data, peft, pyarrow, unicode_rbnf, webencodings, yaml
import torch, torch.utils.tensorboard
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration
torch.ones(2).numpy()
from importlib.util import find_spec
for name in "datasets faster_whisper opencc pysubs2 python_calamine rustling torchaudio".split():
    if find_spec(name):
        __import__(name)
"""
_STATES_KEPT = 16  # one environment may serve several values of PYTHONPATH


def main() -> None:
    if sys.version_info < (3, 12):  # noqa: UP036  # an environment made for an older release
        sys.exit(f"error: the Python in {sys.prefix} is too old. See docs/install.md.")
    if cause := broken_because():
        sys.exit(
            f"error: the Python environment {sys.prefix} is broken: {cause}\n"
            "If it is asrtune's .venv, remove it and run again. Otherwise see docs/install.md."
        )


def broken_because() -> str:
    """Return why imports fail, or "". This takes seconds, so a pass holds until packages change."""
    stamp = Path(sys.prefix, ".asrtune-checked")
    passed = stamp.read_text(encoding="ascii").split() if stamp.exists() else []
    if _installed_state() in passed:
        return ""
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _IMPORT_CHECK], capture_output=True, text=True, check=False
    )
    if trial.returncode:
        return (trial.stderr.strip().splitlines() or [f"exit code {trial.returncode}"])[-1]
    with suppress(OSError):  # a read-only environment is checked every time
        stamp.write_text("\n".join([*passed, _installed_state()][-_STATES_KEPT:]), encoding="ascii")
    return ""


def _installed_state() -> str:
    """Return a digest that changes when a package, or a file in its top two levels, does."""
    site = Path(sysconfig.get_path("purelib"))
    paths = sorted(
        path for path in [*site.glob("*"), *site.glob("*/*")] if path.name != "__pycache__"
    )
    listing = [(path, path.lstat().st_size, path.lstat().st_mtime_ns) for path in paths]
    search_path = sorted(set(sys.path) - {str(Path(__file__).parents[1])})
    facts = [_IMPORT_CHECK, search_path, listing]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


if __name__ == "__main__":
    main()
