"""Open a report's pages from disk in headless Chromium, and use them as a reader would."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from playwright.sync_api import expect, sync_playwright

from tests.needs import require
from tests.report.captions import caption_faults
from tests.studies import FIGURES

# What a reader sees, less the selectors themselves.
_SHOWN = """() => JSON.stringify([
    document.querySelector("#plot")?.data,
    document.querySelector("#bars")?.innerHTML,
    ...["#notes", "#text", ".pair"].map((part) => document.querySelector(part)?.textContent),
    [...document.querySelectorAll("#plot text")].map((label) => label.textContent),
])"""
_VIEW = "() => typeof drawn === 'undefined' ? view : drawn.view"
_CHOICES = "() => views.map((view) => JSON.stringify(view.selectors))"
# Words of a plot that overprint others or are cut off, an axis with no scale, and what is wider than the window.
_FAULTS = """() => {
    const faults = document.documentElement.scrollWidth > innerWidth ? ["too wide"] : [];
    for (const table of document.querySelectorAll(".scroll > table"))
        if (table.checkVisibility() && table.getBoundingClientRect().right > innerWidth) faults.push("a table is cut");
    for (const [name, axis] of Object.entries(document.querySelector("#plot")?._fullLayout ?? {})) {
        const ticks = document.querySelectorAll(`#plot .${name.replace("axis", "")}tick text`).length;
        if (/^[xy]axis/.test(name) && axis.visible && axis.tickmode === "auto" && axis.type === "linear" && ticks < 3)
            faults.push(`${axis.title.text} has ${ticks} ticks`);
    }
    const plot = document.querySelector("#plot")?.getBoundingClientRect();
    const boxes = [...document.querySelectorAll("#plot text, #plot .modebar")]
        .filter((text) => !/rotate\\(-?45/.test(text.getAttribute("transform")))
        .map((text) => [text.textContent || "the toolbar", text.getBoundingClientRect(), text.tagName])
        .filter(([, box]) => box.width);
    const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
    boxes.forEach(([words, box, tag], at) => {
        const sides = [plot.left - box.left, box.right - plot.right, plot.top - box.top, box.bottom - plot.bottom];
        if (tag === "text" && Math.max(...sides) > 3) faults.push(`${words} is cut`);
        for (const [others, other] of boxes.slice(0, at))
            if (shared(box, other, "left", "right") > 2 && shared(box, other, "top", "bottom") > 4)
                faults.push(`${words} overprints ${others}`);
    });
    return faults;
}"""


PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}


def chromium():
    require(path := shutil.which("chromium"), "chromium is not on PATH")
    return path


@contextmanager
def browser_page(expected="", **options):
    """A laptop-sized tab that is offline. On leaving, a request to the network fails, as does a console error.

    An error that holds the text `expected` is let through. The `options` are playwright's, for the tab.
    """
    problems, path = [], chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        page = browser.new_page(**{"viewport": {"width": 1366, "height": 768}} | options, offline=True)
        page.on("pageerror", lambda error: problems.append(f"{page.url}: {error}"))
        page.on("console", lambda line: line.type == "error" and problems.append(f"{page.url}: {line.text}"))
        page.on(
            "request",
            lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url),
        )
        yield page
        browser.close()
    assert not [problem for problem in problems if not (expected and expected in problem)], problems


def check_report(folder: Path) -> list[str]:
    """Check every page of a report, or of a folder of figures, and return their names."""
    folder = folder.resolve()
    paths = sorted(folder.glob("*.html"))
    assert paths, f"{folder} has no page"
    with browser_page() as page:
        for path in paths:
            page.goto(path.as_uri())
            _check_links(page, folder)
            if page.locator("#selectors").count():
                _check_selectors(page)
            if path.stem in FIGURES and page.locator("#views").count():
                views = json.loads(page.text_content("#views"))["views"]
                caption = re.sub("<sub>(.*?)</sub>", r"_\1", page.inner_html(".caption"))
                assert not (faults := caption_faults(re.sub("<.*?>", " ", caption), views)), f"{path.name}: {faults}"
            for slider in page.locator("input[type=range]").all():
                before = shown(page)
                slider.fill("1" if slider.input_value() == "0" else "0")
                assert shown(page) != before, f"a slider of {path} changes nothing"
            for width in (390, 768, 1024, 1366):
                page.set_viewport_size({"width": width, "height": 768})
                page.wait_for_function("typeof drawn === 'undefined' || drawn.size === sizeOfScreen()")
                page.evaluate("new Promise(requestAnimationFrame)")  # the window's listeners have then heard of it
                assert not (faults := page.evaluate(_FAULTS)), f"{path.name} at {width} px: {faults}"
    return [path.stem for path in paths]


def shown(page):
    """Waits until the chosen view is drawn."""
    page.wait_for_load_state()
    if page.locator("#bars").count():
        page.wait_for_function("shown !== null")
        expect(page.locator("#bars .level").first).to_be_visible()
    elif page.evaluate(f"Boolean(({_VIEW})().plot)"):
        expect(page.locator("#plot .cartesianlayer .subplot").first).to_be_attached()
        assert page.evaluate("document.querySelector('#plot').data.length"), f"{page.url} has an empty plot"
    return page.evaluate(_SHOWN)


def _check_links(page, folder):
    for address in page.evaluate("[...document.querySelectorAll('[href], [src]')].map((at) => at.href ?? at.src)"):
        if not address.startswith(("data:", "https://arxiv.org/abs/")):
            target = Path(url2pathname(urlparse(address).path))
            assert target.is_relative_to(folder) and target.exists(), f"{page.url} leads to {address}"


def _check_selectors(page):
    choices = page.evaluate(_CHOICES)
    assert len(set(choices)) == len(choices), f"{page.url} has views that no selector tells apart"
    shown(page)
    for name in page.evaluate("[...document.querySelectorAll('select')].map((menu) => menu.name).reverse()"):
        menu = page.locator(f'select[name="{name}"]')
        others = menu.evaluate("(menu) => [...menu.options].filter((at) => !at.selected).map((at) => at.value)")
        if others:
            before, view = shown(page), page.evaluate(_VIEW)
            menu.select_option(others[-1])
            chosen = page.evaluate(_VIEW)
            assert chosen["selectors"][name] == others[-1]
            alike = chosen | {"selectors": None} == view | {"selectors": None}
            assert alike or shown(page) != before, f"the selector {name} of {page.url} changes nothing"
