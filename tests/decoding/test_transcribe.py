"""`asrtune transcribe`, its Python form, and Whisper in CTranslate2."""

import json
import shutil
import sys

import numpy as np
import pysubs2
import pytest
import torch

from asrtune import api
from asrtune.corpus.audio import padded
from asrtune.decoding.pipeline import Pipeline
from asrtune.errors import UserError
from asrtune.models.hypothesis import Hypothesis, Segment
from asrtune.models.seq2seq import repetition
from asrtune.models.seq2seq.repetition import before_repeats, repeats_too_fast
from asrtune.models.whisper.family import Whisper
from asrtune.scoring.checks import median_boundary_error
from asrtune.scoring.error_rate import score
from ctc_models import WAV2VEC2
from helpers import (
    DEMO,
    GREEDY,
    SENTENCES,
    TINY,
    asrtune,
    audio_path,
    call,
    speech,
    write_recording,
)


@pytest.fixture(scope="module")
def pipeline():
    return api.load(TINY, "it", device="cpu")


@pytest.fixture(scope="module")
def greedy():
    return api.load(TINY, "it", beam_size=1, device="cpu")._runtime


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """About a minute."""
    path = tmp_path_factory.mktemp("recording") / "talk.flac"
    return path, write_recording(path, [p for name in SENTENCES[:20] for p in (1.0, name)])[1]


def test_ctranslate2_writes_what_torch_does_at_every_length(greedy, tiny):
    """With 1.6 s it would not: the encoder's output would be taken for features."""
    model, clips = Whisper().load_model(tiny, {}), list(map(speech, SENTENCES[:5]))
    windows = [padded(c[: s * 16000], s) for c, s in zip(clips, (30, 30, 20, 15, 15), strict=True)]
    with torch.inference_mode():
        assert greedy.transcribe(windows, "it") == model.transcribe(windows, "it", GREEDY)
    for seconds in np.arange(0.1, 3, 0.1):
        assert model.target_encoder.window(seconds, "short") * 50 not in (80, 128)
    with pytest.raises(AssertionError):
        greedy.transcribe([padded(clips[0][:100], 1.6)], "it")


def test_a_recordings_language_is_judged_from_all_of_it(recording, monkeypatch):
    """Its first half minute is made to seem French."""
    pipeline, audio = api.load(TINY, device="cpu"), np.tile(speech(recording[0]), 2)
    detect, answers = pipeline._runtime.detect, iter(["fr"])
    monkeypatch.setattr(pipeline._runtime, "detect", lambda w: next(answers, None) or detect(w))
    assert pipeline(audio[: 90 * 16000]).lang == "it"


def test_timestamps_in_torch_are_those_of_ctranslate2(greedy, tiny, recording):
    window = speech(recording[0])[-30 * 16000 :]
    with torch.inference_mode():
        (ours,) = Whisper().load_model(tiny, {}).transcribe_timed([window], "it", GREEDY)
    assert len(ours.segments) > 3
    assert greedy.transcribe_timed([window], "it")[0].segments[:3] == ours.segments[:3]


def test_text_is_not_cut_at_224_tokens(miniature, tmp_path, monkeypatch):
    for test in ("repeats", "repeats_too_fast"):
        monkeypatch.setattr(repetition, test, lambda *_: False)
    Whisper().fast_path.convert(miniature(TINY, positions=448), tmp_path / "converted")
    runtime = Whisper().fast_path.load(tmp_path / "converted", {}, 1, "fp32")
    runtime.target_encoder.text = lambda tokens: "a" * len(tokens)
    assert len(runtime.transcribe([np.zeros(30 * 16000, np.float32)], "it")[0].text) == 444


def test_a_loop_is_told_from_repetition_and_cut_back():
    assert repeats_too_fast([7, 8] * 89, 60, 4) and not repeats_too_fast([7, 8] * 12, 60, 4)
    sentence = list(range(25))
    assert repeats_too_fast(sentence * 10, 600, 8) and not repeats_too_fast(sentence * 3, 180, 12)
    assert not repeats_too_fast(range(250), 600, 8)
    assert before_repeats([1, 2, 3, *[7, 8] * 50]) == [1, 2, 3, 7, 8]


def test_a_long_recording_gets_all_its_text_with_times(pipeline, recording):
    path, cues = recording
    done = []
    (result,) = pipeline.transcribe([path], progress=done.append)
    assert score({"": " ".join(cue[0] for cue in cues)}, {"": result.text}, "it").error_rate < 45
    assert median_boundary_error({"": cues}, {"": result.segments}, "it") < 1
    assert result.segments[-1].end == pytest.approx(cues[-1][2], abs=1)
    assert sum(done) == pytest.approx(result.seconds)


def test_speech_after_a_models_last_timestamp_is_heard_again(pipeline, recording):
    class Lazy:
        target_encoder, batch_seconds = pipeline._runtime.target_encoder, 100

        def transcribe_timed(self, windows, lang):
            return [Hypothesis("a", segments=(Segment("a", 0, 6),)) for _ in windows]

    result = Pipeline(Lazy(), "it", 0)(recording[0])
    for _, start, end in recording[1]:
        middle = (start + end) / 2
        assert any(cue.start - 1.2 <= middle <= cue.end + 1.2 for cue in result.segments)


def test_silence_has_no_cues_and_bad_samples_are_refused(pipeline):
    assert pipeline(np.zeros(100 * 16000, np.float32)).as_srt() == ""
    for bad in (np.zeros((2, 9)), np.zeros(9, np.int16), np.full(9, np.nan), np.zeros(0)):
        with pytest.raises(UserError, match="the array: "):
            pipeline(bad)


def test_the_language_is_detected_if_it_is_not_given(pipeline):
    result = api.load(TINY, device="cpu")(audio_path("demo-thanks"))
    assert (result.lang, result.text) == ("it", pipeline(audio_path("demo-thanks")).text)


def test_ctc_gives_the_times_of_words(recording):
    path, cues = recording
    result = api.load(WAV2VEC2, device="cpu")(speech(path)[: round(cues[5][2] * 16000)])
    assert " ".join(word.text for word in result.words) == result.text
    assert median_boundary_error({"": cues[:6]}, {"": result.segments}, "it") < 0.3
    with pytest.raises(UserError, match="greedily"):
        api.load(WAV2VEC2, beam_size=5)


def test_the_command_goes_on_past_bad_files_and_loads_no_torch(pipeline, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    good = audio_path(SENTENCES[0])
    code = "import sys, asrtune.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    words = ["transcribe", "--model", TINY, "--lang", "ita", "--device", "cpu"]
    result = call(tmp_path, sys.executable, "-c", code, *words, "bad.wav", good, "gone.mp3")
    text, modules = result.stdout.splitlines()
    assert text == f"{good}\t{pipeline(good, times=False).text}"
    assert not {"torch", "transformers", "onnxruntime"} & set(modules.split())
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(said in result.stderr for said in ("bad.wav: audio", "gone.mp3: ", "2 of 3"))


def test_a_folder_is_mirrored_and_nothing_is_overwritten_unasked(pipeline, tmp_path):
    names = ["a.opus", "a.OGG", "b c/it's.opus", ".hidden/x.opus"]
    for name, clip in zip(names, SENTENCES, strict=False):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(audio_path(clip), tmp_path / "in" / name)
    words = ["transcribe", "--model", TINY, "--lang", "it", "--beam-size", 2, "in"]
    assert "--out" in asrtune(tmp_path, *words, "--format", "srt").stderr
    words += ["--format", "SRT,json", "--out", "out"]
    assert asrtune(tmp_path, *words).returncode == 0
    written = {str(p.relative_to(tmp_path / "out")) for p in (tmp_path / "out").rglob("*.srt")}
    assert written == {"a.opus.srt", "a.OGG.srt", "b c/it's.srt"}
    (cue,) = pysubs2.load(tmp_path / "out/b c/it's.srt")
    record = json.loads((tmp_path / "out/b c/it's.json").read_text())
    assert cue.plaintext.split() == record["text"].split()
    assert (
        score({"": DEMO[SENTENCES[2]]["text"]}, {"": record["text"]}, "it").total.rate("cer") < 30
    )

    (tmp_path / "out/a.OGG.srt").write_text("corrected")
    (tmp_path / "out/a.OGG.json").unlink()
    assert "exist already" in asrtune(tmp_path, *words).stderr
    assert "1 transcribed" in asrtune(tmp_path, *words, "--existing", "skip").stderr
    assert (tmp_path / "out/a.OGG.srt").read_text() == "corrected"
    assert (tmp_path / "out/a.OGG.json").exists()
