"""report.html, in a real browser."""

import csv
import random

import pytest
from playwright.sync_api import sync_playwright

from asrtune.corpus.datadir import Utterance
from asrtune.corpus.kaldi import write_values
from asrtune.report import examples
from asrtune.report.charts import Axis, smoothed
from asrtune.report.page import render
from asrtune.scoring.error_rate import score
from asrtune.scoring.evaluation import References, evaluate
from asrtune.scoring.normalisers import BASIC
from helpers import SENTENCES, STAGES, audio_path, experiment, need, run_stages

MARKUP = '<img src=x onerror="document.title=1"> </dd><script>document.title=1</script> &amp;'
SAID = {  # with what the base model and the tuned one are made to write
    "markup": ("it", MARKUP, "niente", "<b>img src"),
    "arabic": ("ar", "ذهب الولد إلى المدرسة.", "the boy ذهب", "ذهب البنت إلى المدرسة"),
    "malayalam": ("ml", "കേരളം ഒരു സംസ്ഥാനമാണ്", "കേരളം ഒരു സംസ്ഥാനമാണ്", "കേരളത്തിൽ സംസ്ഥാനമാണ്"),
    "japanese": ("ja", "今日は晴れです。", "今日は雨です", "今日は雨です"),
    "misfiled": ("it", "una frase del tutto diversa", "premere uno", "premere uno"),
    "endless": ("it", "parola " * 400, "x" * 5000, "parola " * 300),
}


@pytest.fixture(scope="module")
def report(tmp_path_factory, mini):
    folder, clips = tmp_path_factory.mktemp("private"), map(audio_path, SENTENCES)
    with open(folder / "c.csv", "w", encoding="utf-8", newline="") as file:
        rows = [("id", "audio", "text", "lang", "speaker", "split")]
        rows += [(f"t{n}", next(clips), "uno due", "it", "", "train") for n in range(10)]
        rows += [("v", next(clips), "tre", "it", "", "valid"), ("g", "gone.wav", "x", "it", "", "")]
        rows += [
            (k, next(clips), v[1], v[0], f"<i>{v[0]}" + "f" * 120, "test") for k, v in SAID.items()
        ]
        csv.writer(file).writerows(rows)
    settings = ["max_steps=4", "validate_every_steps=2"]
    chosen = experiment(folder, *settings, data=folder / "c.csv", lang="it", model=mini)
    run_stages(chosen, *STAGES[:4])
    ids = {u.id.rpartition("-")[2]: u.id for u in chosen.utterances("test")}
    for place, system in enumerate(("base", "tuned"), 2):
        texts = {ids[name]: row[place] for name, row in SAID.items()}
        write_values(chosen.folder / "decode" / system / "test/text", texts)
    run_stages(chosen, "score")
    return chosen.folder / "report.html"


@pytest.fixture(scope="module")
def page(report):
    with sync_playwright() as driver:
        flags = ["--disable-background-networking", "--autoplay-policy=no-user-gesture-required"]
        browser = driver.chromium.launch(executable_path=need("chromium", "chromium"), args=flags)
        page = browser.new_page()
        page.fetched, page.complaints = [], []
        page.on("request", lambda request: page.fetched.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.goto(report.as_uri())
        yield page
        browser.close()


def test_it_opens_alone_with_the_verdict_first(page, report):
    assert [url for url in page.fetched if not url.startswith("data:")] == [report.as_uri()]
    assert not page.complaints and "private" not in report.read_text()
    assert page.locator("h2").first.inner_text() == "No clear difference"
    text = page.inner_text("body")
    for said in ("95% interval", "By speaker", "By language", "words invented", "file not found"):
        assert said in text
    assert page.locator("polyline.loss").bounding_box()["width"] > 100
    assert page.locator("circle.checks").count() == 2


def test_markup_in_a_transcript_or_a_name_stays_text(page):
    assert page.locator("script, img, b, i").count() == 0 and page.title() != "1"
    assert MARKUP in page.inner_text("body") and "<i>ar" in page.inner_text("body")


def test_differences_are_marked_in_each_scripts_own_direction(page):
    said, base, tuned = page.locator("dd[lang=ar]").all()
    for line in (said, base, tuned):
        assert line.evaluate("e => getComputedStyle(e).direction") == "rtl"
    assert tuned.locator("mark").all_inner_texts() == ["البنت"]
    worsened = page.locator("details", has_text="Most worsened").locator("dd[lang=ml]").last
    assert worsened.locator("mark, del").all_inner_texts() == ["കേരളത്തിൽ", "ഒരു"]
    assert " " not in page.locator("dd[lang=ja]").last.inner_text()


def test_a_doubtful_reference_is_listed_with_its_audio(page):
    doubts = page.locator("details", has_text="Doubtful references")
    assert doubts.locator("audio").count() == 1 and "del tutto diversa" in doubts.inner_text()


def test_long_speaker_ids_leave_room_for_their_figures(page):
    page.set_viewport_size({"width": 1200, "height": 800})
    table = page.locator("div:has(> h3:text('By speaker')) table")
    assert max(map(len, table.locator("td.name").all_inner_texts())) <= 40
    assert table.evaluate("t => t.offsetWidth <= t.parentElement.clientWidth")


def test_every_example_plays_and_nothing_overflows(page):
    play = "async a => { await a.play(); a.pause(); return a.duration }"
    assert [audio.evaluate(play) > 0.5 for audio in page.locator("audio").all()] == [True] * 6
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_stays_small_on_a_large_test_set(report, clips):
    rng, ids = random.Random(0), [f"u{n}" for n in range(20_000)]
    said, base, tuned = (
        {key: " ".join(rng.choices("abcdef", k=8)) for key in ids} for _ in range(3)
    )
    audio = experiment(report.parents[2]).utterances("test")[0].audio
    utterances = {key: Utterance(key, said[key], audio, key, 2, "it", "") for key in ids}
    references = References(said, dict.fromkeys(ids, "it"), {key: key[:4] for key in ids})
    results = {"tag": "t", "checks": {}}
    results["sets"] = {"test": evaluate(references, {"base": base, "tuned": tuned}, BASIC)}
    pair = {"base": score(said, base, "it"), "tuned": score(said, tuned, "it")}
    chosen = {"test": examples.changes(pair, ids[:5000], utterances, 8)}
    page = render("tuned.html", results=results, facts=[], charts=[], omissions=[], examples=chosen)
    assert len(page) < 500_000


def test_a_chart_covers_its_values_in_few_points():
    assert Axis.covering([-3.2, 11]).ticks == [-5, 0, 5, 10, 15]
    assert Axis.covering([0]).at(0) == 0
    assert len(smoothed([(n, 1 / n) for n in range(1, 9000)] + [(9000, float("nan"))])) == 300
