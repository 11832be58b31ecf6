"""From encoded windows to their transcripts."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from asrtune import language
from asrtune.models.hypothesis import Hypothesis
from asrtune.models.ops import upload
from asrtune.models.seq2seq.batch import Groups
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.repetition import MAX_TOKENS_PER_SECOND, repeats
from asrtune.models.seq2seq.search import Decoder, search
from asrtune.models.seq2seq.targets import Seq2SeqTargetEncoder

TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_TOKENS_BETWEEN_LOOKS = 16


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
    """In the order of the batch. `start` makes a decoder for some of the clips in `encoded`."""
    prefix = target_encoder.prefix(lang, timed)
    room = target_encoder.max_positions - len(prefix)
    # Only a loop writes more tokens than there are frames, or than could be said.
    frames = (span.length for span in encoded.spans for _ in range(span.rows))
    limits = [
        min(room, count, round(MAX_TOKENS_PER_SECOND * (seconds + 1)))
        for count, seconds in zip(frames, groups.sounding_seconds(), strict=True)
    ]
    found, looped = search_without_loops(
        start, prefix, target_encoder.specials.end, limits, beam_size
    )
    texts = [
        target_encoder.transcript(tokens, timed, len(tokens) == limits[n], n in looped)
        for n, tokens in enumerate(found)
    ]
    code, codes = target_encoder.languages.code(lang), list(target_encoder.languages.ids)
    if not (identify and code and language.is_same(lang, code)):  # a stand-in would tell nothing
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


def search_without_loops(
    start: Callable[[Sequence[int]], Decoder],
    prefix: Sequence[int],
    end: int,
    max_tokens: Sequence[int],
    beam_size: int,
) -> tuple[list[tuple[int, ...]], list[int]]:
    """The tokens of each clip, and which clips looped. `start` makes a decoder for some clips.

    Only a text that never ends counts as a loop, since people repeat themselves too.
    """
    found = search(start(range(len(max_tokens))), prefix, end, max_tokens, beam_size)
    looped = [n for n, text in enumerate(found) if len(text) == max_tokens[n] and repeats(text)]
    pending = looped
    for seed, temperature in enumerate(TEMPERATURES):
        if pending:
            sampler = _Sampler(start(pending), temperature, seed)
            limits = [max_tokens[n] for n in pending]
            retried = search(sampler, prefix, end, limits, beam_size=1, is_hopeless=_loops_again)
            for n, text in zip(pending, retried, strict=True):
                found[n] = text
            pending = [n for n in pending if repeats(found[n])]
    return found, looped


def _loops_again(tokens: Sequence[int]) -> bool:
    return len(tokens) % _TOKENS_BETWEEN_LOOKS == 0 and repeats(tokens)


class _Sampler:
    """Adds Gumbel noise, so that the best token is a sampled one.

    Every row gets the same noise, which makes a clip's text independent of its batch.
    """

    def __init__(self, decoder: Decoder, temperature: float, seed: int) -> None:
        self.device, self._decoder, self._temperature = decoder.device, decoder, temperature
        self._generator = torch.Generator().manual_seed(seed)

    def advance(self, tokens: Tensor) -> Tensor:
        scores = self._decoder.advance(tokens)
        noise = -torch.empty(scores.shape[1]).exponential_(generator=self._generator).log()
        return scores + self._temperature * noise.to(self.device, non_blocking=True)

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        self._decoder.keep(rows, clips)
