"""A Kaldi `text` file as references, with what the tables beside it know of its utterances."""

from pathlib import Path

from asrtune.corpus.kaldi import read_entries, read_optional, read_values
from asrtune.errors import UserError
from asrtune.language import named
from asrtune.scoring.evaluation import References

TABLES = ("text", "utt2lang", "utt2spk", "utt2dur")


def read_references(path: Path, lang: str, encoding: str = "utf-8") -> References:
    """`lang` holds for every utterance, unless an utt2lang beside the file names several."""
    texts = read_values(path, encoding)
    if not texts:
        raise UserError(f"{path} has no lines of the form `id words`.")
    langs, speakers, durations = (
        {k: v for k, v in read_optional(path.with_name(name), encoding).items() if k in texts and v}
        for name in TABLES[1:]
    )
    codes = {name: named(name) for name in set(langs.values())}
    codes = codes if len(codes) > 1 else {}
    try:
        seconds = {key: float(value) for key, value in durations.items()}
    except ValueError as error:
        raise UserError(f"{path.with_name('utt2dur')}: {error}") from None
    return References(
        texts=texts,
        langs={key: codes.get(langs.get(key, "")) or lang for key in texts},
        speakers={key: speaker for key, speaker in speakers.items() if speaker != key},
        seconds=seconds,
    )


def read_prepared(folder: Path) -> References:
    """A set of data/, which knows its own languages."""
    return read_references(folder / "text", next(read_entries(folder / "utt2lang")).value)
