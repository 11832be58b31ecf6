"""From encoded windows to their transcripts."""

from collections.abc import Callable, Sequence

from asrtune import language
from asrtune.models.seq2seq.batch import Groups
from asrtune.models.seq2seq.labels import WindowLabeller
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.loops import search_without_loops
from asrtune.models.seq2seq.repeats import MAX_TOKENS_PER_SECOND
from asrtune.models.seq2seq.search import Decoder
from asrtune.models.transcript import Transcript
from asrtune.models.transfer import upload


def write_texts(
    start: Callable[[Sequence[int]], Decoder],
    groups: Groups,
    encoded: Ragged,
    labeller: WindowLabeller,
    lang: str,
    beam_size: int,
    identify: bool = False,
    timed: bool = False,
) -> list[Transcript]:
    """In the order of the batch. `start` makes a decoder for some of the clips in `encoded`."""
    prefix = labeller.prefix(lang, timed)
    room = labeller.max_positions - len(prefix)
    # Only a loop writes more tokens than there are frames, or than could be said.
    frames = (span.length for span in encoded.spans for _ in range(span.rows))
    limits = [
        min(room, count, round(MAX_TOKENS_PER_SECOND * (seconds + 1)))
        for count, seconds in zip(frames, groups.sounding_seconds(), strict=True)
    ]
    found, looped = search_without_loops(start, prefix, labeller.specials.end, limits, beam_size)
    texts = [
        labeller.transcript(tokens, timed, len(tokens) == limits[n], n in looped)
        for n, tokens in enumerate(found)
    ]
    code, codes = labeller.languages.code(lang), list(labeller.languages.ids)
    if not (identify and code and language.is_same(lang, code)):  # a stand-in would tell nothing
        return groups.as_given(texts)
    decoder = start(range(len(texts)))
    scores = decoder.advance(upload([prefix[:1]] * len(texts), decoder.device))
    languages = upload(list(labeller.languages.ids.values()), decoder.device)
    shares = scores[:, languages].softmax(-1).cpu()
    return groups.as_given(
        [
            text._replace(
                detected=codes[row.argmax()], language_share=float(row[codes.index(code)])
            )
            for text, row in zip(texts, shares, strict=True)
        ]
    )
