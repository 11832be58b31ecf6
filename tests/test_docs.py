"""The manual leads where it says."""

import re

from helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/README.md")]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_link_has_its_file_and_its_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                name,
                anchor,
            )


def test_the_readme_lists_every_page_and_messages_name_only_those():
    def named(text):
        return set(re.findall(r"docs/(\w+\.md)", text))

    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert named((ROOT / "README.md").read_text()) == pages
    assert named("".join(file.read_text() for file in ROOT.glob("local/**/*.py"))) <= pages
