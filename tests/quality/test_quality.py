"""Agreement scores, their table, and filters."""

import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forms
from asrtune.corpus.kaldi import read_values, write_values
from asrtune.corpus.numbers import numbers_among, parse_column
from asrtune.decoding import cache
from asrtune.decoding.torch_runtime import TorchRuntime
from asrtune.errors import UserError
from asrtune.experiment.phases import PhasePlanner
from asrtune.quality.scores import agreement, read_table
from helpers import DEMO, SENTENCES, TINY, audio_path, experiment, prepare, run_stages, write_corpus

SCORING = ("prepare", "quality", "stats")
LONGER = [name for name, row in DEMO.items() if 45 < len(row["text"]) < 70]
sentences = st.lists(st.sampled_from(["a", "bb", "Ccc,", "你", "好"]), max_size=8).map(" ".join)


@pytest.mark.parametrize("text", ["Sì.", "Va bene", "uno due tre", "今日は晴れ", "a b c d e f"])
def test_a_perfect_match_of_any_length_scores_fully(text):
    assert agreement(text, text.upper() + "!", "it") == pytest.approx((1, 1, 0, 0, 0))


def test_scores_by_hand():
    found = agreement("aa bb cc dd ee ff", "aa bb cc dd ee xx", "it")
    assert found.bleu == pytest.approx((4 / 5) ** 0.25 * (3 / 4) ** 0.5 * (2 / 3) ** 0.25)
    assert found.rouge == pytest.approx(0.25 * 4 / 5 + 0.5 * 3 / 4 + 0.25 * 2 / 3)
    assert found[2:] == pytest.approx((2 / 12, 0, 0.2))
    short = agreement("aa bb cc dd ee ff", "aa bb cc dd", "it")
    assert short.bleu == pytest.approx(math.exp(1 - 6 / 4))
    assert agreement("uno due tre", "quattro", "it")[:2] == agreement("uno", "", "it")[:2] == (0, 0)
    assert 0.3 < agreement("今日は晴れです", "今日は晴れだ", "ja").bleu < 1


@given(sentences, sentences)
def test_every_score_lies_between_0_and_1(text, heard):
    assert all(0 <= value <= 1 + 1e-9 for value in agreement(text, heard, "it"))


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Of ten training clips, the first has another's text and the second lacks its end."""
    folder = tmp_path_factory.mktemp("scored")
    corpus = write_corpus(folder / "c.csv", LONGER[:12], ["train"] * 10 + ["valid", "test"])
    chosen = experiment(folder, "quality={}", data=corpus, lang="it", model=TINY)
    run_stages(chosen, "prepare")
    texts = read_values(folder / "data/train/text")
    texts |= {LONGER[0]: "=1+1 e una frase del tutto diversa", LONGER[1]: texts[LONGER[1]][:30]}
    write_values(folder / "data/train/text", texts)
    assert run_stages(chosen, *SCORING) == ["quality", "stats"]
    return chosen


def test_a_real_model_tells_bad_rows_from_good_ones(scored):
    rows = list(read_table(scored.quality_table))
    assert {row["id"] for row in rows[:2]} == set(LONGER[:2])
    assert all(float(row["cer"]) < 0.3 and float(row["language"]) > 0.3 for row in rows[2:])
    assert {row["detected"] for row in rows} == {"it"}
    assert "\t'=1+1 e una" in scored.quality_table.read_text()
    account = (scored.folder / "stats/account.txt").read_text()
    assert "filter.max.tail_cer" in account and "text:  =1+1 e una" in account
    phase_planner = PhasePlanner(scored)
    edges = {e.utterance.id: e.sure for e in phase_planner.examples(phase_planner.phases[0])}
    assert edges[LONGER[0]] == (False, False) and not edges[LONGER[1]][1]
    assert (True, True) in edges.values()


def test_thresholds_and_experiments_change_without_rescoring(scored):
    strict = experiment(scored.workdir, "filter.max.cer=0.4", tag=scored.tag)
    assert run_stages(strict, *SCORING) == []
    assert read_values(scored.folder / "stats/filtered").keys() == set(LONGER[:2])
    assert "2 for cer above 0.4" in (scored.folder / "stats/account.txt").read_text()
    assert (
        run_stages(experiment(scored.workdir, "filter.max.cer=1", tag=scored.tag), *SCORING) == []
    )
    assert not (scored.folder / "stats/filtered").exists()
    assert run_stages(experiment(scored.workdir, tag="another"), *SCORING) == ["stats"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("filter.max.cer=20", "between 0 and 1"),
        ("filter.min.snr=3", "no training clip has a number for snr. There are: bleu, cer"),
        ("filter.min.seconds=99", r"No clip is left to train on: seconds below 99 \(10\)"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(scored, override, message):
    with pytest.raises(UserError, match=message):
        run_stages(experiment(scored.workdir, override, tag="refused"), "stats")


def test_scoring_resumes_and_takes_several_families(
    tmp_path, corpus, small_ctc, small_owsm, monkeypatch
):
    models = json.dumps([str(small_ctc("wav2vec2")), str(small_owsm("v3.1"))])
    chosen = experiment(tmp_path, f"quality.models={models}", data=corpus, lang="it", model=TINY)
    transcribe, heard = TorchRuntime.decode_utterances, []

    def die_once(self, clips, *rest):
        heard.append(len(clips))
        if len(heard) == 2:
            raise KeyboardInterrupt
        return transcribe(self, clips, *rest)

    monkeypatch.setattr(cache, "_CLIPS_PER_SHARD", 8)
    monkeypatch.setattr(TorchRuntime, "decode_utterances", die_once)
    with pytest.raises(KeyboardInterrupt):
        run_stages(chosen, *SCORING)
    run_stages(chosen, *SCORING)
    assert heard == [8, 4, 4, 8, 4]
    for row in read_table(chosen.quality_table):
        assert row["cer"] == min(row["cer_1"], row["cer_2"]) and row["language"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,200", "0,5", "(2)", "3-"], [1.2, 0.5, -2, -3]),
        (["1,200", "2.5", "1 000", "50%"], [1200, 2.5, 1000, 0.5]),
        (["1.200", "1.000.000", "TRUE"], [1200, 1e6, 1]),
        (["1.200", "3.456"], [1.2, 3.456]),
        (["1.200,5", "1e-3"], [1200.5, 0.001]),
        *[(cells, None) for cells in (["1,200", "2"], ["1.200", "2"], ["0.5", "0,5"], ["1.2.3"])],
    ],
)
def test_a_column_tells_what_its_marks_mean(cells, values):
    kept = [numbers_among([("n", cell)]).removeprefix("n=") for cell in cells]
    if values is None:
        with pytest.raises(UserError, match="the column n"):
            parse_column("n", kept)
    else:
        assert list(parse_column("n", kept).values()) == values


@given(st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 2)), min_size=1), st.booleans())
def test_numbers_come_back_with_either_decimal_mark(values, comma):
    cells = [
        f"{value:,.2f}".translate(str.maketrans(".,", ",." if comma else ".,")) for value in values
    ]
    found = parse_column("n", [numbers_among([("n", cell)])[2:] for cell in cells])
    assert [found[cell] for cell in cells] == values


def _csv(folder, rows):
    cells = [
        [str(cell).replace("0.", "0,") if n > 2 else cell for n, cell in enumerate(row.values())]
        for row in rows
    ]
    return forms.table(folder / "c.csv", [list(rows[0]), *cells])


def _json(folder, rows):
    return forms.write(folder / "c.jsonl", "\n".join(map(json.dumps, rows)))


def _parquet(folder, rows):
    pq.write_table(pa.Table.from_pylist(rows), folder / "c.parquet")
    return folder / "c.parquet"


@pytest.mark.parametrize("write", [_csv, _json, _parquet])
def test_a_corpus_s_own_numbers_filter_it(tmp_path, write):
    splits = ["train"] * 4 + ["valid", "test"]
    scores, checked = [0.9, 0.1, None, 0.9, 0.1, 0.1], [True, True, True, False, False, False]
    rows = [
        {"audio": str(audio_path(n)), "text": n, "split": split, "Pred Score": score, "ok": ok}
        for n, split, score, ok in zip(SENTENCES, splits, scores, checked, strict=False)
    ]
    prepare(tmp_path, data=write(tmp_path, rows))
    chosen = experiment(tmp_path, "filter.min={pred_score: 0.5, OK: 1}")
    run_stages(chosen, "stats")
    expected = {SENTENCES[1]: "pred_score below 0.5: 0.1", SENTENCES[3]: "OK below 1: 0"}
    assert read_values(chosen.folder / "stats/filtered") == expected
    assert (
        "1 clips have no number for pred_score" in (chosen.folder / "stats/account.txt").read_text()
    )
    with pytest.raises(UserError, match=r"quality\.models"):
        run_stages(experiment(tmp_path, "filter.min.bleu=0.2"), "stats")
