from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrtune.models.seq2seq.generation import RepetitionPenalty
from asrtune.models.seq2seq.repetition import cut_at_loop, without_loops
from asrtune.models.seq2seq.search import TOKENS_BETWEEN_READS, search

END, LIMIT = 0, 100


class Scripted:
    """Each clip follows its script. Past the end of one, "1" is a little likelier than stopping."""

    device = torch.device("cpu")

    def __init__(self, scripts):
        self.scripts, self.step = list(scripts), -1

    def advance(self, tokens):
        self.step += 1
        scores = torch.full((len(self.scripts), 200), -100.0)
        for row, script in zip(scores, self.scripts, strict=True):
            if self.step < len(script):
                row[script[self.step]] = 0
            else:
                row[1], row[END] = -0.5, -1.0
        return scores

    def keep(self, rows, clips):
        self.scripts = [self.scripts[row] for row in rows]


def decode(*scripts, seconds=30):
    def attempt(chosen, is_penalised):
        decoder = Scripted(scripts[n] for n in chosen)
        decoder = RepetitionPenalty(decoder) if is_penalised else decoder
        return search(decoder, [5], END, [LIMIT] * len(chosen), beam_size=1)

    return without_loops(attempt, [LIMIT] * len(scripts), [seconds] * len(scripts), str)


def test_a_loop_is_decoded_again_whatever_its_batch():
    (plain, mended, _), looped = decode([7, 8, END], [7, 9], [4])
    assert (plain, mended, looped) == ((7, 8), (7, 9, 1), [1, 2])
    assert decode([7, 9]) == ([mended], [0])


def test_a_loop_that_ends_by_itself_is_one_if_nobody_could_say_it_so_fast():
    (mended,), looped = decode([*(3, 4) * 40, END], seconds=2)
    assert looped == [0] and mended[:12] == (3, 4) * 6 and len(mended) < 81


@given(st.lists(st.integers(2, 4), min_size=1, max_size=3))
def test_the_second_attempt_never_writes_a_long_run_twice(phrase):
    (tokens,) = search(RepetitionPenalty(Scripted([phrase * 40])), [5], END, [LIMIT], beam_size=1)
    runs = [tokens[n : n + 12] for n in range(len(tokens) - 11)]
    assert len(set(runs)) == len(runs)


def test_repeated_speech_and_a_text_that_fills_the_window_are_no_loops():
    chant, long = (3, 4) * 40, tuple(range(2, 2 + LIMIT))
    assert decode([*chant, END], long) == ([chant, long], [])


class Drawn:
    """Its scores are random, and depend only on the clip and on the tokens so far."""

    device = torch.device("cpu")

    def __init__(self, seed, clips, beam_size):
        self.rows = [(seed, clip) for clip in range(clips) for _ in range(beam_size)]

    @staticmethod
    def scores(history):
        return torch.from_numpy(2 * np.random.default_rng(history).normal(size=6)).log_softmax(0)

    def advance(self, tokens):
        self.rows = [(*row, *new) for row, new in zip(self.rows, tokens.tolist(), strict=True)]
        return torch.stack(list(map(self.scores, self.rows)))

    def keep(self, rows, clips):
        self.rows = [self.rows[row] for row in rows]


def plain_beam_search(history, limit, beam_size):
    beam, finished = [(0.0, ())], []
    for length in range(1, limit + 1):
        grown = (
            (total + score, (*text, token))
            for total, text in beam
            for token, score in enumerate(Drawn.scores((*history, *text)).tolist())
        )
        ranked = sorted(grown, reverse=True)
        closed = [c for c in ranked[:beam_size] if c[1][-1] == END or length == limit]
        finished = sorted([*finished, *((total / length, text) for total, text in closed)])[::-1]
        beam = [c for c in ranked if c[1][-1] != END][:beam_size]
        if len(finished) >= beam_size and beam[0][0] / length <= finished[beam_size - 1][0]:
            break
    return tuple(token for token in finished[0][1] if token != END)


@given(
    st.integers(0, 999),
    st.lists(st.integers(1, 20), min_size=1, max_size=4),
    st.integers(1, 4),
    st.sampled_from([1, 3, 8]),
)
def test_search_is_beam_search_however_seldom_the_host_reads(seed, limits, beam_size, interval):
    with patch.dict(TOKENS_BETWEEN_READS, cpu=interval):
        found = search(Drawn(seed, len(limits), beam_size), [5], END, limits, beam_size)
    assert found == [plain_beam_search((seed, n, 5), m, beam_size) for n, m in enumerate(limits)]


def test_only_a_text_that_is_mostly_repeats_is_cut():
    assert cut_at_loop("Premere uno. " + "per uscire " * 40) == "Premere uno. per uscire"
    spoken = "per aumentare il volume premere uno, per diminuire il volume premere due"
    assert cut_at_loop(spoken) == spoken and cut_at_loop("") == ""
