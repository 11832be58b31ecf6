"""Identify the role of each table column (audio, text, speaker and so on) by its name."""

import re
from collections.abc import Sequence

from asrtune.corpus.readers.options import NotACorpus, ReadOptions
from asrtune.errors import UserError
from asrtune.text import clean

Columns = dict[str, int]  # each role's column index
NEEDED = ("audio", "text")
CHOOSABLE = (*NEEDED, "text_ctc")
TIMES = ("start", "end", "start_ms", "end_ms")

# Two matching columns are an error for a `NEEDED` role. For other roles, the earlier name wins.
_NAMES = {
    "audio": "audio path file file_name file_path audio_path audio_file audio_filepath "
    "audio_filename wav wav_path wav_file wav_filename speech speech_path",
    "text": "text transcript transcription sentence",
    "speaker": "speaker_id speaker spk_id spk client_id speaker_name",
    "id": "utt_id utterance_id id",
    "lang": "lang locale language_code language source_lang",
    "target_lang": "target_lang",
    "split": "split",
    "channel": "channel chan channel_id channel_index",
    "channel_selector": "channel_selector",
    "start": "start start_time start_seconds start_sec start_s begin begin_time offset",
    "end": "end end_time end_seconds end_sec end_s stop",
    "start_ms": "start_ms start_time_ms",
    "end_ms": "end_ms end_time_ms",
    "duration": "duration",
    "text_ctc": "text_ctc ctc_text",
    "text_prev": "text_prev prev_text previous_text",
}
_UNNORMALISED = ("raw_transcription", "raw_text")  # these keep case and punctuation, so they win


def matches(role: str, header: Sequence[str], options: ReadOptions) -> list[int]:
    """Return the indices of the columns whose names fit `role`, the likeliest first."""
    names = list(map(_plain, header))

    def among(wanted: Sequence[str]) -> list[int]:
        return [n for name in map(_plain, wanted) for n in range(len(names)) if names[n] == name]

    if choice := chosen(role, options):
        return among([choice])
    return (role == "text" and among(_UNNORMALISED)) or among(_NAMES[role].split())


def chosen(role: str, options: ReadOptions) -> str | None:
    choices = options.audio_column, options.text_column, options.text_ctc_column
    return dict(zip(CHOOSABLE, choices, strict=True)).get(role)


def by_name(
    header: Sequence[str], options: ReadOptions, place: str, known: Columns | None = None
) -> Columns:
    """Return each role's column, adding to those `known`. A needed role may still be missing."""
    columns = dict(known or {})
    for role in _NAMES:
        found = [n for n in matches(role, header, options) if n not in columns.values()]
        if found and role not in columns:
            if len(found) > 1 and role in NEEDED:
                raise ambiguity_error(place, role, [repr(header[n]) for n in sorted(found)])
            columns[role] = found[0]
    if options.text_ctc_column and "text_ctc" not in columns:
        raise missing(place, "text_ctc", options)
    return columns


def ambiguity_error(place: str, role: str, rivals: Sequence[str]) -> UserError:
    return UserError(
        f"{place}: {' and '.join(rivals)} could each be the {role}. Choose with --{role}_column."
    )


def missing(place: str, role: str, options: ReadOptions) -> NotACorpus:
    if choice := chosen(role, options):
        return NotACorpus(f"{place} has no column {choice!r}, which --{role}_column names.")
    usual = ", ".join(_NAMES[role].split()[:4])
    return NotACorpus(
        f"{place} has no {role} column. Call it one of {usual}, or name it with --{role}_column."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", clean(name).lower())
