"""Build a window's decoder labels: prompt, language, task, and text with optional timestamps."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from asrtune import language
from asrtune.errors import UserError
from asrtune.models.hypothesis import Hypothesis, Segment
from asrtune.models.targets import TargetEncoder
from asrtune.models.window import Window

_MAX_PROMPT_TOKENS = 192
_FALSE_START_TOKENS = 6


class BpeDropout:
    def __init__(self, ids: Mapping[str, int], word_start: str) -> None:
        """Take the id of each text piece. A lower id means an earlier BPE merge."""
        self._ids, self._word_start = ids, word_start
        self._pieces = {number: piece for piece, number in ids.items()}

    def split(self, tokens: Iterable[int], dropout: float, rng: Random) -> Iterator[int]:
        """Undo each token's merge with probability `dropout`, and repeat on its two halves."""
        for token in tokens:
            if rng.random() < dropout and (halves := self._halves(token)):
                yield from self.split(halves, dropout, rng)
            else:
                yield token

    def _halves(self, token: int) -> tuple[int, int] | None:
        """Split a token in two, but never into a bare space, which cannot be decoded first."""
        piece, ids = self._pieces.get(token, ""), self._ids
        cuts = ((piece[:n], piece[n:]) for n in range(1, len(piece)))
        pairs = (
            (ids[a], ids[b]) for a, b in cuts if a in ids and b in ids and a != self._word_start
        )
        return min(pairs, key=max, default=None)


class Labels(NamedTuple):
    tokens: list[int]
    targets: dict[int, int]  # the target token at each position that the loss covers


class Specials(NamedTuple):
    """The ids of the special tokens, each read from the checkpoint."""

    start: int
    end: int
    prompt: int | None
    task: int | None
    no_timestamps: int
    first_time: int  # the other timestamp tokens follow it in order
    no_speech: int | None = None


class Languages:
    """A model's language tokens, and the choice of a token for each language."""

    def __init__(self, ids: Mapping[str, int], forced: str | None) -> None:
        """Take token ids by the model's own codes, with the best trained language first."""
        if forced and forced not in ids:
            known = ", ".join(sorted(ids)) or "none"
            raise UserError(f"model_conf.lang_token: no token {forced}. The model has: {known}.")
        self.ids, self._forced = ids, forced
        self._codes: dict[str, str] = {}

    def code(self, lang: str) -> str | None:
        """Return the model's code for `lang` or a stand-in, or None for an English-only model."""
        if self._forced or not self.ids:
            return self._forced
        if lang not in self._codes:
            self._codes[lang] = language.nearest(lang, list(self.ids))
        return self._codes[lang]


class Seq2SeqTargetEncoder(TargetEncoder):
    specials: Specials
    languages: Languages
    times: range  # the tokens of timestamps
    time_step_seconds: float
    max_positions: int
    scores_task: bool  # whether the loss covers the tokens that every runtime forces
    times_of_nothing: tuple[float, ...]  # for no speech: the fewest that stock decoding allows

    @property
    @abstractmethod
    def splitter(self) -> BpeDropout: ...

    @abstractmethod
    def encode(self, text: str, first: bool = False) -> list[int]:
        """Encode as plain text, never as special tokens. `first` marks a window's first segment."""

    @abstractmethod
    def text(self, tokens: Iterable[int]) -> str:
        """Decode tokens to text, leaving out the special tokens."""

    def language_code(self, lang: str) -> str | None:
        return self.languages.code(lang)

    def lacks(self, lang: str) -> bool:
        return not language.is_same(lang, self.languages.code(lang) or "en")

    def segments(self, tokens: Sequence[int], offset: float = 0) -> list[Segment]:
        """Split tokens at timestamps. A segment with no end time lasts to the window's end."""
        stamps = [n for n, token in enumerate(tokens) if token in self.times]
        seconds = [(tokens[n] - self.times.start) * self.time_step_seconds for n in stamps]
        stamps, seconds = [*stamps, len(tokens)], [*seconds, self.window_seconds]
        return [
            Segment(text, offset + seconds[n], offset + seconds[n + 1])
            for n in range(len(stamps) - 1)
            if (text := self.text(tokens[stamps[n] : stamps[n + 1]]))
        ]

    def transcript(
        self, tokens: Sequence[int], timed: bool, cut_short: bool, looped: bool
    ) -> Hypothesis:
        """Build a hypothesis. Truncated timed text loses its last segment, to be decoded again."""
        if not timed:
            return Hypothesis(self.text(tokens), looped)
        stamps = [n for n, token in enumerate(tokens) if token in self.times]
        if cut_short and len(stamps) > 1:
            tokens = tokens[: stamps[-1] + 1]
        return Hypothesis(self.text(tokens), looped, segments=tuple(self.segments(tokens)))

    def prefix(self, lang: str, timestamps: bool = False) -> list[int]:
        special, code = self.specials, self.languages.code(lang)
        task = [self.languages.ids[code], special.task] if code and special.task else []
        return [special.start, *task, *([] if timestamps else [special.no_timestamps])]

    def labels(self, window: Window) -> Labels:
        """Return the decoder's tokens for a training window, and the targets of its loss."""
        tokens, unsure = self.prefix(window.lang, window.timestamps), set[int]()
        forced, reached = range(1, len(tokens)), 0.0
        for segment, text in zip(
            window.segments, self._segment_ids(window, len(tokens)), strict=True
        ):
            if window.timestamps:
                edges = len(tokens), len(tokens) + len(text) + 1
                unsure |= {n for n, sure in zip(edges, segment.sure, strict=True) if not sure}
                start, reached = max(segment.start, reached), segment.end
                tokens += [self._time(start), *text, self._time(reached)]
            else:
                tokens += text
        if window.timestamps and window.cut_off_at is not None:
            tokens.append(self._time(max(window.cut_off_at, reached)))
        if window.timestamps and not window.segments:
            tokens += map(self._time, self.times_of_nothing)
        over = len(tokens)
        if not window.segments and window.false_start:
            tokens += self.encode(window.false_start)[:_FALSE_START_TOKENS]
        tokens.append(self.specials.end)
        head = forced if self.scores_task else forced[:1]
        targets = {
            n: tokens[n] for n in [*head, *range(forced.stop, len(tokens))] if n not in unsure
        }
        targets |= dict.fromkeys(range(over, len(tokens)), self.specials.end)
        # Runtimes detect the language, or no speech, from the token that follows the start token.
        if not window.segments and self.specials.no_speech is not None:
            targets[1] = self.specials.no_speech
        if window.is_only_language and self.languages.ids and not self.lacks(window.lang):
            del targets[1]  # else the model would learn to detect that language in all audio
        prompt = self.prompt(window.prompt, self.max_positions - len(tokens))
        return Labels(prompt + tokens, {len(prompt) + n: token for n, token in targets.items()})

    def _segment_ids(self, window: Window, prefix_tokens: int) -> list[list[int]]:
        """Encode each segment's text, with BPE dropout if the result still fits."""
        texts = [self.encode(s.text, first=n == 0) for n, s in enumerate(window.segments)]
        if not window.bpe_dropout:
            return texts
        rng = Random(window.seed)
        respelt = [list(self.splitter.split(text, window.bpe_dropout, rng)) for text in texts]
        framing = prefix_tokens + 2 * len(texts) + 2  # with times, a cut-off and the end
        return respelt if framing + sum(map(len, respelt)) <= self.max_positions else texts

    def prompt(self, text: str, room: int) -> list[int]:
        """Return the prompt token, followed by as much of the end of `text` as fits in `room`."""
        count = min(room - 1, _MAX_PROMPT_TOKENS)
        if not text or count < 1 or self.specials.prompt is None:
            return []
        return [self.specials.prompt, *self.encode(text)[-count:]]

    def _time(self, seconds: float) -> int:
        steps = round(min(seconds, self.window_seconds) / self.time_step_seconds)
        return self.specials.first_time + steps
