"""The default normaliser: what it takes for the same words, and what it keeps apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from asrtune.scoring.error_rate import score
from asrtune.scoring.normalisers import BASIC, load_normaliser
from asrtune.scoring.spelling import in_one_spelling

HABITS = [
    ("ar", "ذَهَبَ الوَلَدُ", "ذهب الولد"),
    ("ar", "كتـــاب", "كتاب"),
    ("he", "שָׁלוֹם", "שלום"),
    ("he", "ג'ירפה צה\"ל", "ג׳ירפה צה״ל"),
    ("fa", "كتاب علي", "کتاب علی"),
    ("ur", "كيا", "کیا"),
    ("ru", "за́мок ещё", "замок еще"),
    ("ru", "мoлoкo", "молоко"),
    ("sr", "љубав", "ljubav"),
    ("ro", "şi ţara", "și țara"),
    ("uz", "o'zbek", "oʻzbek"),
    ("zh", "我們說漢語", "我们说汉语"),
    ("ja", "ﾃｽﾄ ＡＢＣ", "テスト abc"),
    ("ml", "അവന്\u200d", "അവൻ"),
    ("bn", "হঠাত্\u200d", "হঠাৎ"),
    ("hi", "\u095bरा", "ज\u093cरा"),
    ("th", "น\u0e4d\u0e32", "น\u0e33"),
    ("hy", "ինչո՞ւ", "ինչու"),
    ("ca", "col·legi", "collegi"),
    ("fr", "ﬁn cafe\u0301", "fin café"),
    ("en", "yes [noise] no <unk> {laugh}", "yes no"),
    ("en", "I have 21 cats", "i have twenty-one cats"),
    ("en", "in nineteen eighty four", "in 1984"),
    ("en", "the 3rd of 1,000", "the third of one thousand"),
    ("it", "premere 1 o 23", "premere uno o ventitré"),
    ("de", "dreiundzwanzig komma fünf", "23,5"),
    ("ru", "2 книги", "две книги"),
    ("ar", "٣ كتب", "3 كتب"),
    ("zh", "三十五个", "35个"),
]
DIFFERENCES = [
    ("hi", "किताब", "कताब"),
    ("th", "ป่า", "ป้า"),
    ("vi", "má", "mà"),
    ("yi", "אַ", "אָ"),
    ("ar", "على", "علي"),
    ("ps", "سړی", "سړي"),
    ("be", "ёсць", "есць"),
    ("uk", "їм", "ім"),
    ("ru", "мой", "мои"),
    ("tr", "şu", "su"),
    ("sv", "här", "har"),
    ("ja", "後", "后"),
    ("he", "ג'ל", "גל"),
    ("en", "21 cats", "twenty two cats"),
    ("ru", "две книги", "два книги"),
    ("en", "he said (no)", "he said"),
]


def errors(lang, reference, hypothesis, normaliser=BASIC):
    total = score({"u": reference}, {"u": hypothesis}, lang, normaliser).total
    return total.errors_and_length("wer")[0]


@pytest.mark.parametrize(("lang", "one", "other"), HABITS)
def test_a_habit_of_writing_is_no_error_in_either_direction(lang, one, other):
    assert errors(lang, one, other) == errors(lang, other, one) == 0


@pytest.mark.parametrize(("lang", "one", "other"), DIFFERENCES)
def test_what_a_language_tells_apart_stays_apart(lang, one, other):
    assert errors(lang, one, other) > 0 < errors(lang, other, one)


def test_the_first_rules_are_still_there_by_name():
    first = load_normaliser("asrtune-1")
    assert (first.name, load_normaliser("basic").name) == ("asrtune-1", "asrtune-2")
    assert errors("it", "premere 1", "premere uno", first) == 1


def test_every_hypothesis_meets_the_same_reference():
    results = [score({"u": "ho 21 gatti"}, {"u": text}, "it") for text in ("ho ventuno gatti", "")]
    assert [result.total.words for result in results] == [3, 3]


@given(st.integers(0, 10**7), st.sampled_from(["en", "it", "de", "fr", "sv", "ru", "tr", "zh"]))
def test_a_number_equals_its_own_words_and_not_its_neighbours(number, lang):
    words = RbnfEngine.for_language(lang).format_number(number).text
    assert errors(lang, str(number), words) == errors(lang, words, str(number)) == 0
    assert errors(lang, str(number + 1), words) > 0


@given(st.text(), st.sampled_from(["en", "ar", "he", "hi", "ru", "zh", "th"]))
def test_any_text_has_no_error_against_itself(text, lang):
    assert errors(lang, text, text) == 0
    assert "  " not in in_one_spelling(text, lang)
