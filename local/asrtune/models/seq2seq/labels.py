"""The tokens for a window: prompt, language, task, and text with or without its times."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from asrtune import language
from asrtune.errors import UserError
from asrtune.models.family import Labeller
from asrtune.models.window import Window

_MAX_PROMPT_TOKENS = 192


class Labels(NamedTuple):
    tokens: list[int]
    scored: list[int]  # the positions in `tokens` that the loss is taken on


class Specials(NamedTuple):
    """Ids, each read from the checkpoint."""

    start: int
    end: int
    prompt: int | None
    task: int | None
    no_timestamps: int
    first_time: int  # the others follow it in order


class Languages:
    """A model's language tokens, and the one that serves for each language."""

    def __init__(self, ids: Mapping[str, int], forced: str | None) -> None:
        """`ids` are by the model's own codes, the best trained first."""
        if forced and forced not in ids:
            known = ", ".join(sorted(ids)) or "none"
            raise UserError(f"model_conf.lang_token: no token {forced}. The model has: {known}.")
        self.ids, self._forced = ids, forced
        self._codes: dict[str, str] = {}

    def code(self, lang: str) -> str | None:
        """The model's code for `lang` or for its stand-in. An English-only model has none."""
        if self._forced or not self.ids:
            return self._forced
        if lang not in self._codes:
            self._codes[lang] = language.nearest(lang, list(self.ids))
        return self._codes[lang]


class WindowLabeller(Labeller):
    specials: Specials
    languages: Languages
    time_step_seconds: float
    max_positions: int
    scores_task: bool  # whether the loss covers the tokens that every runtime forces

    @abstractmethod
    def encode(self, text: str, first: bool = False) -> list[int]:
        """As plain text, whatever it holds. `first` is set for a window's first segment."""

    @abstractmethod
    def text(self, tokens: Iterable[int]) -> str:
        """Without the special tokens."""

    def prefix(self, lang: str, timestamps: bool = False) -> list[int]:
        special, code = self.specials, self.languages.code(lang)
        task = [self.languages.ids[code], special.task] if code and special.task else []
        return [special.start, *task, *([] if timestamps else [special.no_timestamps])]

    def labels(self, window: Window) -> Labels:
        tokens = self.prefix(window.lang, window.timestamps)
        forced = range(1, len(tokens))
        for n, segment in enumerate(window.segments):
            text = self.encode(segment.text, first=n == 0)
            if window.timestamps:
                text = [self._time(segment.start), *text, self._time(segment.end)]
            tokens += text
        if window.timestamps and window.cut_off_at is not None:
            tokens.append(self._time(window.cut_off_at))
        tokens.append(self.specials.end)
        # The language is always scored, for runtimes that detect it.
        head = forced if self.scores_task else forced[: bool(self.languages.ids)]
        prompt = self.prompt(window.prompt, self.max_positions - len(tokens))
        scored = [*head, *range(forced.stop, len(tokens))]
        return Labels(prompt + tokens, [len(prompt) + position for position in scored])

    def prompt(self, text: str, room: int) -> list[int]:
        """Its own token, then as much of the end of `text` as there is room for."""
        count = min(room - 1, _MAX_PROMPT_TOKENS)
        if not text or count < 1 or self.specials.prompt is None:
            return []
        return [self.specials.prompt, *self.encode(text)[-count:]]

    def _time(self, seconds: float) -> int:
        steps = round(min(seconds, self.window_seconds) / self.time_step_seconds)
        return self.specials.first_time + steps
