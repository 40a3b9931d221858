"""docs/walkthrough.md shows what the stages really give."""

import doctest

from support import needs
from support.manual import blocks


def test_its_listings_print_what_it_shows(monkeypatch):
    monkeypatch.chdir(needs.ROOT)
    listings = "\n".join(blocks("docs/walkthrough.md", "pycon"))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(listings, {}, "walkthrough", None, 0))
    assert results.attempted > 20 and not results.failed
