"""Gather into .gpu-kit what gpu.py needs on a GPU host that has no network.

The kit has the wheels that such a host lacks, in the versions installed here, and the tokenizers
and configs of three models. It has no weights. Run this where tests/run.sh has been run.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from asrtune.models.source import ModelSource
from commands import KIT
from random_models import GRANITE, WAV2VEC2, WHISPER

# What a host that is set up for torch usually has. It is taken to have their needs too.
ON_HOST = (
    "accelerate", "einops", "h5py", "hypothesis", "jinja2", "lazy-loader", "msgpack", "numba",
    "opt-einsum", "peft", "psutil", "pyarrow", "pytest", "pytest-xdist", "requests", "scikit-learn",
    "sentencepiece", "six", "tensorboard", "torch", "torchaudio", "transformers",
)  # fmt: skip
# What stages 1 to 5, the tests of tests/gpu, and ESPnet's task for OWSM import besides.
NEEDED = (
    "anyascii", "av", "kaldiio", "langcodes", "language-data", "pydantic", "pysubs2", "rapidfuzz",
    "silero-vad", "soundfile", "soxr", "unicode-rbnf", "webencodings",
    "espnet", "espnet-tts-frontend", "humanfriendly", "hydra-core", "jamo", "librosa",
    "torch-complex", "typeguard",
)  # fmt: skip
# These ask for more than is imported here. A release of typer may or may not bring pydantic.
_NEEDS_IGNORED = ("espnet", "silero-vad", "typer")
_NOT_IMPORTED = ("espnet-g2p-en", "pypinyin")
_GLIBC_MINORS = range(17, 36)


def with_needs(names: Iterable[str], without: Iterable[str] = ()) -> set[str]:
    """Return the installed distributions `names` and all that they need, less those `without`."""
    found, known, waiting = set[str](), set(without), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found | known:
            found.add(name)
            asked = () if name in _NEEDS_IGNORED else distribution(name).requires or ()
            needs = map(Requirement, asked)
            waiting += (n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""}))
    return found


def gather_wheels(names: Iterable[str], python: str, folder: Path) -> None:
    """Fetch the installed versions, or the latest for the host where its Python is too old."""
    downloaded, built = [], []
    for package in map(distribution, sorted(names)):
        pin = f"{package.name}=={package.version}"
        if python not in SpecifierSet(package.metadata.get("Requires-Python") or ""):
            downloaded.append(package.name)
        elif "py3-none-any" in (package.read_text("WHEEL") or ""):
            built.append(pin)  # plain Python, of which there may be only a source archive
        else:
            downloaded.append(pin)
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
    target = ["--only-binary=:all:", f"--python-version={python}"]
    target += [f"--platform={platform}_x86_64" for platform in platforms]
    for words in (
        ["wheel", f"--wheel-dir={folder}", *built],
        ["download", f"--dest={folder}", *target, *downloaded],
    ):
        subprocess.run([sys.executable, "-m", "pip", *words, "--quiet", "--no-deps"], check=True)


def drop_unused_copies(wheel: Path) -> None:
    """Silero's wheel has its model in several forms, and asrtune reads only the safetensors."""
    with ZipFile(wheel) as whole:
        kept = {n: whole.read(n) for n in whole.namelist() if not n.endswith((".jit", ".onnx"))}
    with ZipFile(wheel, "w", ZIP_DEFLATED) as smaller:
        for name, content in kept.items():
            smaller.writestr(name, content)


def gather_models(archive: Path) -> None:
    """Pack the small files of each model as the hub's cache has them."""
    with tarfile.open(archive, "w:xz", dereference=True) as packed:
        for name in (WHISPER, WAV2VEC2, GRANITE):
            snapshot = ModelSource.resolve(name).folder
            model = snapshot.parents[1]
            for file in [model / "refs/main", *snapshot.glob("*.json"), *snapshot.glob("*.txt")]:
                packed.add(file, file.relative_to(model.parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the host's version; default 3.12")
    parser.add_argument("--also", nargs="+", default=[], help="more libraries that the host lacks")
    parser.add_argument("--kit", type=Path, default=KIT, help="the folder to write")
    args = parser.parse_args()
    wheels = args.kit / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    wheels.mkdir(parents=True)
    on_host = with_needs(ON_HOST, without=map(canonicalize_name, args.also))
    lacking = with_needs([*NEEDED, *args.also], without=[*on_host, *_NOT_IMPORTED])
    gather_wheels(lacking, args.python, wheels)
    for wheel in wheels.glob("silero_vad-*.whl"):
        drop_unused_copies(wheel)
    gather_models(args.kit / "models.tar.xz")
    size = sum(file.stat().st_size for file in args.kit.rglob("*") if file.is_file())
    print(f"{args.kit}: {len(lacking)} wheels and the models' small files, {size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
