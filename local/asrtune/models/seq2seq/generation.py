"""Decode the encoder's output into hypotheses, with a repetition guard and language ID."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from asrtune import language
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.ops import upload
from asrtune.models.seq2seq.batch import Groups
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.repetition import BANNED_NGRAM, MAX_TOKENS_PER_SECOND, without_loops
from asrtune.models.seq2seq.search import Decoder, search
from asrtune.models.seq2seq.targets import Seq2SeqTargetEncoder

_PENALTY = 3.0  # in log-probability; about what CTranslate2's factor of 1.2 takes off a top logit


def generate(
    start: Callable[[Sequence[int]], Decoder],
    groups: Groups,
    encoded: Ragged,
    target_encoder: Seq2SeqTargetEncoder,
    lang: str,
    beam_size: int,
    identify: bool = False,
    timed: bool = False,
) -> list[Hypothesis]:
    """Return hypotheses in batch order. `start` builds a decoder for some clips of `encoded`."""
    prefix = target_encoder.prefix(lang, timed)
    room = target_encoder.max_positions - len(prefix)
    # Only a repetition loop has more tokens than there are frames, or than could be spoken.
    frames = (span.length for span in encoded.spans for _ in range(span.rows))
    seconds = [unpadded + 1 for unpadded in groups.unpadded_seconds()]
    limits = [
        min(room, count, round(MAX_TOKENS_PER_SECOND * length))
        for count, length in zip(frames, seconds, strict=True)
    ]

    def decode(chosen: Sequence[int], is_penalised: bool) -> list[tuple[int, ...]]:
        decoder = RepetitionPenalty(start(chosen)) if is_penalised else start(chosen)
        end = target_encoder.specials.end
        return search(decoder, prefix, end, [limits[n] for n in chosen], beam_size)

    found, looped = without_loops(decode, limits, seconds, target_encoder.text)
    texts = [
        target_encoder.transcript(tokens, timed, len(tokens) == limits[n], n in looped)
        for n, tokens in enumerate(found)
    ]
    code, codes = target_encoder.languages.code(lang), list(target_encoder.languages.ids)
    if not (identify and code and language.is_same(lang, code)):  # no language ID for a stand-in
        return groups.as_given(texts)
    decoder = start(range(len(texts)))
    scores = decoder.advance(upload([prefix[:1]] * len(texts), decoder.device))
    languages = upload(list(target_encoder.languages.ids.values()), decoder.device)
    shares = scores[:, languages].softmax(-1).cpu()
    return groups.as_given(
        [
            text._replace(
                detected=codes[row.argmax()], language_share=float(row[codes.index(code)])
            )
            for text, row in zip(texts, shares, strict=True)
        ]
    )


class RepetitionPenalty:
    """A `Decoder` that penalises tokens that it has already output, and bans long repeats."""

    def __init__(self, decoder: Decoder) -> None:
        self.device, self._decoder = decoder.device, decoder
        self._written: Tensor | None = None  # (rows, tokens), without the prefix

    def advance(self, tokens: Tensor) -> Tensor:
        scores = self._decoder.advance(tokens)
        written = tokens[:, :0] if self._written is None else torch.cat([self._written, tokens], 1)
        self._written = written
        scores = scores.scatter(1, written, scores.gather(1, written) - _PENALTY)
        if written.shape[1] < BANNED_NGRAM:
            return scores
        runs = written.unfold(1, BANNED_NGRAM, 1)
        would_recur = (runs[..., :-1] == written[:, None, 1 - BANNED_NGRAM :]).all(2)
        return scores.scatter_add(1, runs[..., -1], torch.where(would_recur, -torch.inf, 0.0))

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        self._decoder.keep(rows, clips)
        if self._written is not None:
            self._written = self._written[rows]
