import torch

from asrtune.models.seq2seq.loops import search_without_loops

END, LIMIT = 0, 100


class Scripted:
    """Each clip follows its script. Past the end of one, "1" is a little likelier than stopping."""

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


def decode(*scripts):
    def start(chosen):
        return Scripted(scripts[n] for n in chosen)

    return search_without_loops(start, [5], END, [LIMIT] * len(scripts), beam_size=1)


def test_a_loop_is_decoded_again_whatever_its_batch():
    (plain, mended, _), looped = decode([7, 8, END], [7, 9], [4])
    assert (plain, looped) == ((7, 8), [1, 2])
    assert mended[:2] == (7, 9) and len(mended) < 20
    assert decode([7, 9]) == ([mended], [0])


def test_repeated_speech_and_a_text_that_fills_the_window_are_no_loops():
    chant, long = (3, 4) * 40, tuple(range(2, 2 + LIMIT))
    assert decode([*chant, END], long) == ([chant, long], [])
