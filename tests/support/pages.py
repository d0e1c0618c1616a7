"""Making a page, and reading its data without a browser."""

import json
from html.parser import HTMLParser
from pathlib import Path

from commands import cli


class _Elements(HTMLParser):
    def __init__(self):
        super().__init__()
        self.data, self._in_data = "", False

    def handle_starttag(self, tag, attributes):
        self._in_data = ("id", "data") in attributes

    def handle_endtag(self, tag):
        self._in_data = False

    def handle_data(self, data):
        self.data += data if self._in_data else ""


def make_page(trace, *options):
    page = Path(trace).with_suffix(".html")
    done = cli("report", trace, *options, "-o", page)
    assert done.returncode == 0, done.stderr
    return page


def run_of(page):
    """The data of its one run."""
    elements = _Elements()
    elements.feed(page.read_text(encoding="utf-8"))
    (run,) = json.loads(elements.data)["runs"]
    return run


def listed_and_gaps(run):
    """The indices of the listed calls, and the rows for the others. They account for all calls."""
    rows = [row for process in run["processes"] for row in process["rows"]]
    listed = [row[0] for row in rows if isinstance(row, list)]
    gaps = [row for row in rows if isinstance(row, dict)]
    assert len(listed) + sum(gap["folded"] + gap["left_out"] for gap in gaps) == run["calls"]
    return listed, gaps


CHOSEN = '.row[aria-selected="true"]'


def chosen_index(browser):
    return int(browser.text(f"{CHOSEN} .index"))


def facts(browser, selector):
    return dict(zip(*(browser.texts(f"{selector} > {tag}") for tag in ("dt", "dd")), strict=True))
