"""Stage 5's checks of what fine-tuning can break."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtune.corpus import check_clips
from asrtune.corpus.pauses import in_context
from asrtune.scoring.checks import Check, boundary_errors, check_rows, has_words
from helpers import (
    SENTENCES,
    STAGES,
    experiment,
    prepare,
    read_json,
    run_stages,
    write_corpus,
    write_recording,
)

CUES = [("Uno due.", 1, 2), ("Tre quattro.", 3, 5)]


@pytest.mark.parametrize(
    ("segments", "errors"),
    [
        ([("uno tue", 0.5, 2), ("tre", 3, 3.5), ("quattro", 4, 5.25)], [0.5, 0, 0, 0.25]),
        ([("uno due tre quattro", 1, 5)], [0, 3, 2, 0]),
        ([("uno due", 1, 2)], [0, 0, 2, 3]),
        ([("...", 1, 2)], []),
    ],
    ids=["split", "joined", "lost", "nothing"],
)
def test_a_boundary_is_found_by_its_text(segments, errors):
    assert list(boundary_errors(CUES, segments, "it")) == errors


@given(st.lists(st.text("ab .", max_size=9)), st.lists(st.text("ab .", max_size=9)))
def test_any_texts_give_two_errors_a_cue_and_equal_ones_give_none(said, written):
    cues, segments = ([(t, n, n + 0.5) for n, t in enumerate(side)] for side in (said, written))
    assert not any(boundary_errors(cues, cues, "it"))
    count = 2 * sum(map(has_words, said)) * any(map(has_words, written))
    assert len(list(boundary_errors(cues, segments, "it"))) == count


def test_only_a_noticeable_loss_is_marked():
    checks = [Check("", "", *values) for values in [("", 0, 1), ("s", 0.3, 0.35), ("%", 20, 22)]]
    assert [row[-1] for row in check_rows(c.as_dict() for c in checks)[1:]] == [
        "WORSE",
        "",
        "WORSE",
    ]


def test_a_recorded_test_set_is_probed_as_it_was_recorded(tmp_path, corpus):
    parts = [part for n, name in enumerate(SENTENCES[20:34]) for part in (name, 0.5 + 4 * (n == 3))]
    audio, cues = write_recording(tmp_path / "held/a", parts)
    chosen = prepare(tmp_path, data=corpus, test_data=tmp_path / "held")
    clips = in_context(
        chosen.data / "test", [u for u in chosen.utterances("test") if "a-0" in u.id]
    )
    (long,) = check_clips.long_recordings(clips)
    assert long.cues == [pytest.approx(cue) for cue in cues]
    np.testing.assert_array_equal(long.audio, audio[:-8000])
    real = next(check_clips.non_speech(clips)).audio
    np.testing.assert_array_equal(real, audio[round((cues[3][2] + 0.2) * 16000) :][: 41 * 1600])


def test_a_test_set_in_another_language_is_an_extra_one(tmp_path, mini, capsys):
    own = write_corpus(tmp_path / "own.csv", SENTENCES[:12])
    other = write_corpus(tmp_path / "other.csv", SENTENCES[20:22])
    options = {"data": own, "test_data": f"es={other}", "lang": "it", "model": mini}
    chosen = experiment(tmp_path, "max_steps=1", **options)
    run_stages(chosen, *STAGES)
    results = read_json(chosen.folder / "results.json")
    assert list(results["sets"]) == ["test", "test_es"]
    assert list(results["checks"]) == ["invented", "loops", "test_es/es"]
    assert results["checks"]["test_es/es"]["tuned"] == results["sets"]["test_es"]["tuned"]["wer"]
    assert "WER in es, not trained on (test_es)" in capsys.readouterr().out

    unchecked = experiment(tmp_path, "decode.checks=no")
    assert run_stages(unchecked, *STAGES) == ["score"]  # every hypothesis is in the cache
    assert list(read_json(chosen.folder / "results.json")["checks"]) == ["loops", "test_es/es"]
