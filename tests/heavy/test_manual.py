"""The manual builds as a site, and its samples that need downloads or large packages hold."""

import html
import re
import sys

import pytest

import dimtensor as dt
from tests.heavy.environments import output
from typing_tests import samples
from typing_tests.running import ROOT

PAGES = [page for page in samples.PAGES if any(b.heavy for b in samples.blocks(page, heavy=True))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    assert not (failure := samples.run(page, tmp_path, heavy=True)), failure


def test_samples_have_the_types_and_errors_that_they_show(tmp_path):
    problems = samples.type_check(PAGES, tmp_path, heavy=True)
    assert not problems, "\n".join(problems)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    output(sys.executable, "-m", "mkdocs", "build", "--site-dir", folder, cwd=ROOT)
    return folder


def text_of(page):
    return html.unescape(re.sub(r"<[^>]+>", "", page.read_text(encoding="utf-8")))


def test_the_reference_has_every_name(site):
    text = text_of(site / "api" / "dimtensor.html")
    names = [name for name in dt.__all__ if not (site / "api" / f"{name}.html").exists()]
    assert len(names) > 200
    assert not [name for name in names if not re.search(rf"\sdt\.{name}\s*[¶\n]", text)]


def test_the_reference_shows_public_signatures(site):
    texts = [text_of(page) for page in (site / "api").iterdir()]
    assert any(re.search(r"matmul\(\s*x1: ", text) for text in texts)
    assert not any(re.search(r"\bxp: |AnyTensor", text) for text in texts)


def test_the_pages_load_nothing_from_the_network(site):
    remote = re.compile(r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//')
    assert not [p for p in site.rglob("*.html") if remote.search(p.read_text(encoding="utf-8"))]
