"""OWSM-CTC: an encoder alone, which hears the language, the task and a prompt beside the audio."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from accelerate.utils import send_to_device
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave, padded
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.family import Settings
from asrtune.models.owsm.labels import PREFIX_FRAMES, OwsmLabeller
from asrtune.models.owsm.recogniser import OwsmRecogniser, Targets
from asrtune.models.paths import long_path, read_path
from asrtune.models.recogniser import Batch
from asrtune.models.seq2seq.batch import Framing, Groups
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.tensors import Sound
from asrtune.models.transcript import Phrase, Transcript
from asrtune.models.window import Window


class _Heard(NamedTuple):
    """One group of windows."""

    sound: Sound
    prefix: Tensor  # (windows, 2)
    prompts: Tensor  # (windows, tokens)
    prompt_lengths: Tensor


class _Inputs(NamedTuple):
    heard: list[_Heard]
    written: list[Targets]
    spoken: list[Targets]  # for the layers that were only ever taught to transcribe


def _collate(labeller: OwsmLabeller, framing: Framing, windows: Sequence[Window]) -> Batch:
    groups = Groups(windows)
    examples = [[_texts(labeller, window) for window in group] for group in groups.windows]
    written, spoken = (
        [Targets.of([e[name] for e in group], labeller.blank) for group in examples]
        for name in ("text", "text_ctc")
    )
    count = sum(sum(targets.lengths) for targets in written)
    return Batch(_Inputs(_to_hear(labeller, framing, groups), written, spoken), count)


def _to_hear(labeller: OwsmLabeller, framing: Framing, groups: Groups) -> list[_Heard]:
    heard = []
    for sound, windows in zip(groups.sounds(framing), groups.windows, strict=True):
        examples = [_texts(labeller, window) for window in windows]
        prompts = [torch.tensor(example["text_prev"]) for example in examples]
        prefix = torch.tensor([example["prefix"] for example in examples])
        lengths = torch.tensor(list(map(len, prompts)))
        heard.append(_Heard(sound, prefix, pad_sequence(prompts, batch_first=True), lengths))
    return heard


def _texts(labeller: OwsmLabeller, window: Window) -> dict[str, list[int]]:
    prefix = labeller.language_and_task(window.lang)
    prompt = labeller.prompt(window.prompt, labeller.max_positions)[1:]
    return {
        "prefix": prefix,
        "text": prefix + labeller.spoken(window, for_ctc=False),
        "text_prev": prompt or [labeller.no_prompt],
        "text_ctc": prefix + labeller.spoken(window, for_ctc=True),
    }


class OwsmCtc(OwsmRecogniser):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        self.collate = partial(_collate, self.labeller, self.framing)
        self.stock_example = partial(_texts, self.labeller)

    def forward(self, inputs: _Inputs) -> Tensor:
        """ESPnet's loss, before it is divided by the number of windows."""
        targets = [inputs.spoken if only else inputs.written for only in self.network.ctc_asr_only]
        return self.ctc_loss(*self._encode(inputs.heard), targets)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Transcript]:
        paths = self._paths(Groups.to_decode(windows, lang, abridged))
        return [self._read(path, PREFIX_FRAMES) for path in paths]

    def transcribe_long(self, audio: Wave, lang: str, config: DecodeConfig) -> Transcript:
        def path_of(chunk: Wave) -> list[int]:
            window = padded(chunk, self.labeller.window_seconds)
            return self._paths(Groups.to_decode([window], lang))[0][PREFIX_FRAMES:]

        return self._read(long_path(audio, path_of, self.framing.frame_seconds))

    def _read(self, path: list[int], silent_frames: int = 0) -> Transcript:
        """`silent_frames` are those of the language and the task, which take no time."""
        step = self.framing.frame_seconds
        found, early = read_path(path, self.labeller, step), silent_frames * step
        words = (
            Phrase(text, max(a - early, 0), max(b - early, step)) for text, a, b in found.words
        )
        return found._replace(words=tuple(words))

    def _paths(self, groups: Groups) -> list[list[int]]:
        heard = _to_hear(self.labeller, self.framing, groups)
        encoded = self._encode(send_to_device(heard, self.device))[0]
        best = [self.network.ctc.ctc_lo(group).argmax(-1) for group in encoded.groups()]
        return groups.as_given([path for rows in best for path in rows.tolist()])

    def _encode(self, heard: list[_Heard]) -> tuple[Ragged, list[list[Tensor]]]:
        network, memories, biases = self.network, [], []
        for _, _, prompts, lengths in heard:
            memory = network.prompt_encoder(network.pos_enc(network.embed(prompts)), lengths)[0]
            memories.append(network.prompt_proj(memory))
            padding = torch.arange(prompts.shape[1], device=lengths.device) >= lengths[:, None]
            biases.append(torch.where(padding, -torch.inf, 0.0)[:, None, None])
        prefixes = [network.embed_proj(network.embed(group.prefix)) for group in heard]
        return self.encode([group.sound for group in heard], prefixes, Ragged.of(memories, biases))
