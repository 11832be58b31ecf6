"""Find the audio, recordings, speakers and sentences that held-out sets share with training."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from asrtune.corpus.kaldi import read_entries, read_values
from asrtune.scoring.normalise import sentence_key

Shared = dict[str, list[str]]  # for each trait, the ids of the clips that share it
_TABLES = {
    "audio": "utt2digest",
    "recording": "utt2source",
    "speaker": "utt2spk",
    "sentence": "text",
}


def shared_with_training(data: Path, names: Sequence[str]) -> dict[str, Shared]:
    """Return what each set in `names` shares. Training's tables may be large, so are streamed."""
    langs = {name: _languages(data / name) for name in ("train", *names)}
    shared: dict[str, Shared] = {name: {} for name in names}
    for trait in _TABLES:
        held = {name: dict(_values(data / name, trait, langs[name])) for name in names}
        wanted = {value for values in held.values() for value in values.values()}
        training = _values(data / "train", trait, langs["train"]) if wanted else ()
        seen = {value for _, value in training if value in wanted}
        for name, values in held.items():
            shared[name][trait] = [key for key, value in values.items() if value in seen]
    return shared


def counted(shared: Shared) -> dict[str, int]:
    return {trait: len(ids) for trait, ids in shared.items()}


def _languages(folder: Path) -> dict[str, str]:
    """Return the language of each clip that `text` lists."""
    langs = read_values(folder / "utt2lang")
    return {key: langs.get(key, "") for key, _, _ in read_entries(folder / "text")}


def _values(folder: Path, trait: str, langs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    path = folder / _TABLES[trait]
    for key, value, _ in read_entries(path) if path.exists() else ():
        if key in langs and value:
            yield key, sentence_key(value, langs[key]) if trait == "sentence" else value.split()[0]
