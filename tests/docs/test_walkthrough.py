"""docs/walkthrough.md shows what the stages really give."""

import doctest
import re

from support import needs


def test_its_listings_print_what_it_shows(monkeypatch):
    monkeypatch.chdir(needs.ROOT)
    page = (needs.ROOT / "docs" / "walkthrough.md").read_text("utf-8")
    listings = "\n".join(re.findall(r"^```pycon\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(listings, {}, "walkthrough", None, 0))
    assert results.attempted > 20 and not results.failed
