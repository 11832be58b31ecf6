"""The `AsrModel` for OWSM-CTC: an encoder whose inputs are audio, language, task and prompt."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from accelerate.utils import send_to_device
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrtune.config import DecodeConfig
from asrtune.corpus.audio import Wave
from asrtune.models.base import Batch
from asrtune.models.ctc_search import read_path
from asrtune.models.hypothesis import Hypothesis, Segment
from asrtune.models.owsm.checkpoint import Checkpoint
from asrtune.models.owsm.config import Settings
from asrtune.models.owsm.encoder import OwsmAsrModel, Targets
from asrtune.models.owsm.targets import PREFIX_FRAMES, OwsmTargetEncoder
from asrtune.models.seq2seq.batch import Framing, Groups
from asrtune.models.seq2seq.layers import Ragged
from asrtune.models.seq2seq.tensors import EncoderInputs
from asrtune.models.window import Window


class _PromptedInputs(NamedTuple):
    """The encoder's inputs for one group of windows."""

    sound: EncoderInputs
    prefix: Tensor  # (windows, 2)
    prompts: Tensor  # (windows, tokens)
    prompt_lengths: Tensor


class _Inputs(NamedTuple):
    prompted: list[_PromptedInputs]
    written: list[Targets]
    spoken: list[Targets]  # for the CTC layers that were pretrained only on transcription


def _collate(
    target_encoder: OwsmTargetEncoder, framing: Framing, windows: Sequence[Window]
) -> Batch:
    groups = Groups(windows)
    examples = [[_texts(target_encoder, window) for window in group] for group in groups.windows]
    written, spoken = (
        [Targets.of([e[name] for e in group], target_encoder.blank) for group in examples]
        for name in ("text", "text_ctc")
    )
    count = sum(sum(targets.lengths) for targets in written)
    return Batch(_Inputs(_prompted_inputs(target_encoder, framing, groups), written, spoken), count)


def _prompted_inputs(
    target_encoder: OwsmTargetEncoder, framing: Framing, groups: Groups
) -> list[_PromptedInputs]:
    prompted = []
    for sound, windows in zip(groups.sounds(framing), groups.windows, strict=True):
        examples = [_texts(target_encoder, window) for window in windows]
        prompts = [torch.tensor(example["text_prev"]) for example in examples]
        prefix = torch.tensor([example["prefix"] for example in examples])
        lengths = torch.tensor(list(map(len, prompts)))
        prompted.append(
            _PromptedInputs(sound, prefix, pad_sequence(prompts, batch_first=True), lengths)
        )
    return prompted


def _texts(target_encoder: OwsmTargetEncoder, window: Window) -> dict[str, list[int]]:
    prefix = target_encoder.language_and_task(window.lang)
    prompt = target_encoder.prompt(window.prompt, target_encoder.max_positions)[1:]
    return {
        "prefix": prefix,
        "text": prefix + target_encoder.spoken(window, for_ctc=False),
        "text_prev": prompt or [target_encoder.no_prompt],
        "text_ctc": prefix + target_encoder.spoken(window, for_ctc=True),
    }


class OwsmCtc(OwsmAsrModel):
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        super().__init__(checkpoint, settings)
        self.collate = partial(_collate, self.target_encoder, self.framing)
        self.stock_example = partial(_texts, self.target_encoder)

    def forward(self, inputs: _Inputs) -> Tensor:
        """Return ESPnet's CTC loss, before it is divided by the number of windows."""
        targets = [inputs.spoken if only else inputs.written for only in self.network.ctc_asr_only]
        return self.ctc_loss(*self._encode(inputs.prompted), targets)

    def transcribe(
        self,
        windows: Sequence[Wave],
        lang: str,
        config: DecodeConfig,
        abridged: bool = False,
        identify: bool = False,
    ) -> list[Hypothesis]:
        paths = self._paths(Groups.to_decode(windows, lang, abridged))
        return list(map(self._read, paths))

    def _read(self, path: list[int]) -> Hypothesis:
        step = self.framing.frame_seconds
        found = read_path(path, self.target_encoder, step)
        early = PREFIX_FRAMES * step  # the frames of the language and the task take no time
        words = (
            Segment(text, max(a - early, 0), max(b - early, step)) for text, a, b in found.words
        )
        return found._replace(words=tuple(words))

    def _paths(self, groups: Groups) -> list[list[int]]:
        prompted = _prompted_inputs(self.target_encoder, self.framing, groups)
        encoded = self._encode(send_to_device(prompted, self.device))[0]
        best = [self.network.ctc.ctc_lo(group).argmax(-1) for group in encoded.groups()]
        return groups.as_given([path for rows in best for path in rows.tolist()])

    def _encode(self, prompted: list[_PromptedInputs]) -> tuple[Ragged, list[list[Tensor]]]:
        network, memories, biases = self.network, [], []
        for _, _, prompts, lengths in prompted:
            memory = network.prompt_encoder(network.pos_enc(network.embed(prompts)), lengths)[0]
            memories.append(network.prompt_proj(memory))
            padding = torch.arange(prompts.shape[1], device=lengths.device) >= lengths[:, None]
            biases.append(torch.where(padding, -torch.inf, 0.0)[:, None, None])
        prefixes = [network.embed_proj(network.embed(group.prefix)) for group in prompted]
        return self.encode(
            [group.sound for group in prompted], prefixes, Ragged.of(memories, biases)
        )
