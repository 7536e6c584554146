"""The site in Chromium, served from a subfolder as on GitHub Pages, with no other host in reach."""

import functools
import html
import http.server
import re
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.helpers.browser import CHROMIUM, PATIENCE, chromium
from utils.checker.catalogue import all_questions, find_question
from utils.checker.question import UNREADABLE
from utils.checker.typed import CHOICE, NUMBER
from utils.classroom.book.questions import question_markup

pytestmark = [pytest.mark.extra, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]

ATTENTION = "6.3_attention.html"
NUMBERS = [
    *("0", "-3", "1e9", ".5", "0,5", "1,024", "4.096", "4,174", "1 024", "007", "3.", "3 ?", "−2"),
    *(
        "64 * 64",
        "8x8",
        "8 × 8",
        "2^10",
        "2**-1",
        "-2**2",
        "2^3^2",
        "8²",
        "7//2",
        "(1+2)*3",
        "１６",
    ),
    *("ln(65)", "math.log(65)", "log(8, 2)", "sqrt(16)/math.pi", "1/0", "sqrt(-1)", "9e999"),
    *("30%", "64 MiB", "16 times", "2 million", "many", "1 2", "(1", "1+", "<b>1</b>", "Infinity"),
]
SHAPES = [
    *("5", "(5,)", "5 12", "5x12", "5 by 12", "[12; 5]", "torch.Size([5, 12])", "2*3", "2*3, 4"),
    *("1, 2, 3, 4, 5, 6", "1.5, 2", "a, b", ",", "5,,12"),
]


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser_and_address(site):
    handler = functools.partial(Quiet, directory=site.parent)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        chromium() as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield browser, f"http://127.0.0.1:{server.server_port}/{quote(site.name)}/"
        server.shutdown()


@pytest.fixture
def page(browser_and_address):
    """A page that fails its test on a script's error, a missing file or a request to outside."""
    browser, address = browser_and_address
    page, faults = browser.new_page(base_url=address, reduced_motion="reduce"), []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(address) or faults.append(r.url))
    page.on("response", lambda r: r.status < 400 or faults.append(r.url))
    yield page
    page.close()
    assert not faults


def test_every_page_fits_a_phone_and_has_its_mathematics_set(site, page):
    formulas = 0
    for path in sorted(site.rglob("*.html")):
        page.goto(path.relative_to(site).as_posix())
        page.evaluate("window.MathJax?.startup?.promise")
        page.locator("article details").evaluate_all("all => all.forEach(d => d.open = true)")
        for width in (320, 360, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width, path.name
        assert not page.locator("mjx-merror, .math:not(:has(mjx-container))").count(), path.name
        formulas += page.locator("mjx-container").count()
    assert formulas > 100


def test_a_phone_reaches_a_lesson_through_the_menu(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("index.html")
    page.locator(".primary-toggle:visible").click()
    page.locator(".bd-docs-nav").get_by_role("link", name="6.3 Attention").click()
    expect(page.locator("article h1")).to_contain_text("6.3 Attention")


def test_search_finds_the_glossary_and_the_lesson(page):
    page.goto("index.html")
    page.keyboard.press("Control+k")
    page.keyboard.type("perplexity")
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?q=perplexity")
    expect(page.locator('ul.search a[href^="6.6_training"]').first).to_be_visible()
    page.locator('ul.search a[href$="#term-Perplexity"]').click()
    page.locator("#term-Perplexity + dd a").click()
    expect(page.locator("article strong", has_text="perplexity").first).to_be_visible()


def test_search_quotes_the_passage_and_leads_to_it(page):
    page.goto("search.html?q=rotary")
    found = page.locator("ul.search li", has=page.locator(f'a[href="{ATTENTION}"]'))
    expect(found.locator(".context")).to_contain_text("Rotary positions take 30 more")
    page.goto("search.html?q=quadrupled")  # only a folded result has this word
    page.locator(f'ul.search a[href="{ATTENTION}"]').click()
    expect(page.locator("article .highlighted")).to_be_in_viewport()


def test_a_link_into_a_folded_result_opens_it(page):
    page.goto("glossary.html")
    page.locator("#term-Saturation + dd a").click()
    expect(page.locator("details.result strong", has_text="saturated")).to_be_visible()


def test_a_solution_is_folded_under_its_stub(page):
    page.goto(ATTENTION)
    exercise = page.locator(".exercise").first
    stub, solution = exercise.locator("pre").all()
    expect(stub).to_be_visible()
    expect(stub).to_contain_text("YOUR CODE HERE")
    expect(solution).to_be_hidden()
    exercise.get_by_text("Solution", exact=True).click()
    expect(solution).to_be_visible()
    expect(solution).to_contain_text("x.amax(dim, keepdim=True)")


def test_questions_are_answered_on_the_page(page):
    page.goto(ATTENTION)
    for id in ("attentions_output_shape", "hidden_with_a_zero", "twice_the_heads"):
        posed, form = find_question(id).posed(), page.locator(f"#question-{id}")
        for option, value in posed.values.items():
            if posed.kind == CHOICE:
                form.locator(f'[value="{value}"]').click()
            else:
                form.get_by_role("textbox").fill(str(value))
                page.keyboard.press("Enter")
            reply = form.get_by_role("status")
            expect(reply).to_contain_text("Not yet" if option.mistake else "Right")
            expect(reply).to_contain_text(posed.reply_to(option).replace("`", ""))
    form.locator(f'.choice:not([value="{posed.answer}"])').first.click()
    form.get_by_text("Show the answer").click()
    expect(reply).to_contain_text(f"The answer is {posed.answer}")


def test_a_result_opens_once_it_is_predicted_and_stays_open(page):
    page.goto(ATTENTION)
    form, result = page.locator("#question-cost_of_heads"), page.get_by_text("n_heads=16: 16,640")
    for typed in ("lots", "16"):
        expect(result).to_be_hidden()
        form.get_by_role("textbox").fill(typed)
        form.get_by_role("button", name="Predict").click()
    expect(result).to_be_visible()
    page.reload()
    expect(result).to_be_visible()
    assert page.locator("details.result[open]").count() == 1
    page.get_by_label("Show results before I predict").check()
    page.goto("6.4_transformer_block.html")
    expect(page.locator("details.result:not([open])")).to_have_count(0)


def test_the_page_gives_every_answer_the_verdict_that_the_notebook_gives(page):
    page.goto("index.html")
    for question in all_questions().values():
        posed = question.posed()
        typed = [str(value) for value in posed.values.values()] + [posed.answer]
        if posed.kind == NUMBER:
            right = posed.values[posed.right]
            typed += NUMBERS + [str(right * (1 + question.within * k)) for k in (0.9, -1.1)]
        elif posed.kind != CHOICE:
            typed += [*SHAPES, str(posed.values[posed.right][::-1])]
        key = html.unescape(re.search('data-question="(.*?)"', question_markup(posed, True))[1])
        script = "([key, typed]) => typed.map(t => courseAnswers.judge(JSON.parse(key), t))"
        for given, got in zip(typed, page.evaluate(script, [key, typed]), strict=True):
            verdict = posed.judge(given)
            status = UNREADABLE if verdict.mistake == UNREADABLE else verdict.status
            assert got["status"] == status, (question.id, given)
            if status != UNREADABLE and (status, verdict.mistake) != ("predicted", "other"):
                reply = html.unescape(re.sub("</?code>", "`", got["reply"]))
                assert reply in " ".join(verdict.diagnosis.split()), (question.id, given)


# The least contrast, by WCAG's formula, of an element's text with what is painted behind it.
CONTRAST = """elements => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const paint = colour => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(
            c => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = e => e ? (behind(e.parentElement), paint(getComputedStyle(e).backgroundColor))
                          : paint("white");
    return Math.min(...elements.map(e => {
        const ratio = behind(e) / paint(getComputedStyle(e).color);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


def test_both_themes_can_be_read(page):
    grounds = set()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.goto(ATTENTION)
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        for selector in ("p", "a.reference", "pre", "code", "figcaption", "summary", ".choice b"):
            texts = page.locator(f"article {selector}")
            assert texts.count() and texts.evaluate_all(CONTRAST) >= 4.5, (theme, selector)
    assert len(grounds) == 2
