"""Joint CTC/attention decoding: a `Decoder` for beam search that adds CTC prefix scores.

A token's CTC score is how much it changes the probability that the transcript begins with the
tokens so far. The recursion over frames is linear, so it is written as cumulative sums.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from asrtune.models.seq2seq.search import Decoder

_CANDIDATES = 40  # CTC scores only this many of the decoder's best tokens; more than any beam
_IMPOSSIBLE = -1e6  # finite, so that sums and differences stay numbers


class JointDecoder:
    def __init__(
        self, decoder: Decoder, scores: Sequence[Tensor], weight: float, blank: int, end: int
    ) -> None:
        """Wrap `decoder`. `scores` has each clip's CTC log-probabilities (frames, vocabulary)."""
        self._decoder, self._weight, self._blank, self._end = decoder, weight, blank, end
        self.device = decoder.device
        self._scores = pad_sequence(list(scores), batch_first=True, padding_value=_IMPOSSIBLE)
        for padded, clip in zip(self._scores, scores, strict=True):
            padded[len(clip) :, blank].zero_()
        self._state: tuple[Tensor, ...] = ()

    def advance(self, tokens: Tensor) -> Tensor:
        attention = self._decoder.advance(tokens)
        self._state = self._extended(tokens) if self._state else self._empty(len(tokens))
        _, _, ends_in_token, ends_in_blank, so_far = self._state
        best = attention.topk(min(_CANDIDATES, attention.shape[1]))
        begins = self._starts(best.indices).logsumexp(-1)
        whole = torch.logaddexp(ends_in_token[:, -1], ends_in_blank[:, -1])
        begins = torch.where(best.indices == self._end, whole[:, None], begins)
        begins = begins.masked_fill(best.indices == self._blank, _IMPOSSIBLE)
        gain = (begins - so_far[:, None]).to(attention.dtype)
        joint = (1 - self._weight) * best.values + self._weight * gain
        return torch.full_like(attention, -torch.inf).scatter_(1, best.indices, joint)

    def keep(self, rows: Tensor, clips: Tensor | None) -> None:
        self._decoder.keep(rows, clips)
        self._state = tuple(part[rows] for part in self._state)

    def _empty(self, rows: int) -> tuple[Tensor, ...]:
        """Return the state of empty hypotheses. For each row it has the clip, the last token, the
        log-probabilities of the text after 0, 1, ... frames ending in a token and in a blank,
        and the log-probability of the text as a prefix."""
        clips = torch.arange(rows, device=self._scores.device) // (rows // len(self._scores))
        blanks = pad(self._scores[clips, :, self._blank].double().cumsum(-1), (1, 0))
        none = torch.full_like(clips, self._blank)
        return clips, none, torch.full_like(blanks, -torch.inf), blanks, blanks[:, 0]

    def _extended(self, tokens: Tensor) -> tuple[Tensor, ...]:
        clips, starts = self._state[0], self._starts(tokens)[:, 0]
        token = self._scores[clips, :, tokens[:, 0]].double()
        blank = self._scores[clips, :, self._blank].double()
        ends_in_token = _carried(starts, token)
        ends_in_blank = _carried(ends_in_token[:, :-1] + blank, blank)
        return clips, tokens[:, 0], ends_in_token, ends_in_blank, starts.logsumexp(-1)

    def _starts(self, tokens: Tensor) -> Tensor:
        """Score the prefix plus a token starting at each frame, as (rows, candidates, frames)."""
        clips, last, ends_in_token, ends_in_blank, _ = self._state
        either = torch.logaddexp(ends_in_token, ends_in_blank)
        repeats = (tokens == last[:, None])[..., None]  # so a blank must come between
        before = torch.where(repeats, ends_in_blank[:, None, :-1], either[:, None, :-1])
        return before + self._scores[clips[:, None], :, tokens].double()


def _carried(entering: Tensor, staying: Tensor) -> Tensor:
    """Solve y[0] = 0 and y[t + 1] = y[t] * staying[t] + entering[t], in the log domain."""
    total = staying.cumsum(-1)
    return pad(total + (entering - total).logcumsumexp(-1), (1, 0), value=-torch.inf)
