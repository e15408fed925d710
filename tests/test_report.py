"""The report: what it says, and how it looks on a phone and on paper."""

import base64
import re
import shutil
import subprocess
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot

import bayesaq as aq
from bayesaq.data.export import write_csv
from bayesaq.plots.parameters import parameter_in_words
from bayesaq.study.report.chapters import Chapter, Picture
from bayesaq.study.report.maps import what_is_mapped
from bayesaq.study.report.numbers import Quantity, number
from bayesaq.study.report.page import FrontMatter, write_page
from bayesaq.study.report.tables import ReportTable, TableColumn, as_named
from bayesaq.study.report.validation import coverage_finding, error_finding

STUDY = """
title = "<script>alert(1)</script>"
data.path = "pm.csv"
model.formula = "log(pm10) ~ exponential() + rw1(year)"
fit.draws = 20
predict.path = "pm.csv"
map = { resolution = 10, thresholds = [30], unit = "ug/m3" }
validation.n_folds = 2
published.model.exponential_range = 60
"""
#: Width and height in inches.
PAPERS = {"A4": (8.27, 11.69), "Letter": (8.5, 11)}
#: For each table and picture: whether some of it is out of view, and whether the page says so.
SCROLLERS = """return [...document.querySelectorAll(".scroller")].map((box) => {
    const [hint, words] = [".hint", ".hint span"].map(
        (part) => box.querySelector(part).getBoundingClientRect());
    const isShown = hint.height >= words.height && words.left >= 0 && words.right <= innerWidth;
    const [shown, all] = [box, box.firstElementChild].map((x) => x.getBoundingClientRect().width);
    return [all > shown + 1, isShown];
})"""


def raw_keys(page):
    """The names from code that stand in a report's headings, captions and findings."""
    texts = page.select("h2, h3, th, figcaption, #findings li")
    keys = r"\b(?:[a-z]+_\w+(?![\w']|\.csv)|rmse|r2|pm10|pm25|nan|None)\b"
    return [key for each in texts for key in re.findall(keys, each.text)]


@pytest.fixture(scope="module")
def unconverged(study, tmp_path_factory):
    """A whole study, from too few draws. Only its map says what the readings' unit is."""
    folder = tmp_path_factory.mktemp("report")
    write_csv(study.monitors.drop(columns="unit"), folder / "pm.csv")
    (folder / "study.toml").write_text(STUDY)
    with warnings.catch_warnings(action="ignore", category=aq.ConvergenceWarning):
        return aq.run_study(folder / "study.toml", folder / "out")


@pytest.fixture(scope="module")
def oversized(tmp_path_factory):
    """A page with a table that is too wide and too long for any paper, and a wide picture."""
    cells = 10_000_000 + 1000 * np.arange(70)[:, None] + np.arange(14)
    names = pd.Index([f"County {k} of a state with a long name" for k in range(70)], name="county")
    frame = pd.DataFrame(cells.astype(float), names, [f"Head{k}x" for k in range(14)])
    blocks = [
        ReportTable("A large table.", frame, as_named(frame), most_rows=None),
        ReportTable("A small table.", frame[:2], as_named(frame)[:1]),
        Picture("A wide picture.", lambda: pyplot.subplots(figsize=(14, 1))[0]),
    ]
    path = tmp_path_factory.mktemp("oversized") / "report.html"
    write_page(path, FrontMatter("Wide", "", "", "", []), [Chapter("Wide", blocks)])
    return path, frame


def test_an_unconverged_run_says_so_in_its_summary_and_status(unconverged, command, monkeypatch):
    monkeypatch.setattr(aq, "run_study", lambda *_, **__: unconverged)
    assert command("run", "study.toml", "--out", "out")[0] == 3
    out = unconverged.report.parent
    assert "not converged" in (out / "summary.csv").read_text()
    assert len(pd.read_csv(out / "predictions.csv")["mean"]) == len(unconverged.fit.model.data)


def test_an_unconverged_fit_is_the_first_thing_that_a_reader_sees(browser, unconverged):
    browser.screen(390, 800, touch=True)
    browser.get(unconverged.report.as_uri())
    assert browser.text("h1") == "<script>alert(1)</script>"
    first, *others = browser.all("#findings li")
    assert first.text.startswith("Warning: Convergence. The fit has not converged: the effective")
    assert first.rect["y"] + first.rect["height"] < 800
    colours = [each.value_of_css_property("border-left-color") for each in (first, others[-1])]
    assert colours[0] != colours[1]
    first.find_element("tag name", "a").click()
    assert browser.text(":target h2") == "Diagnostics"
    assert "Ask for more draws" in browser.text(":target .bad")


def test_the_findings_have_units_and_then_come_linked_contents(unconverged):
    page = BeautifulSoup(unconverged.report.read_text("utf-8"), "html.parser")
    assert [each.text for each in page("h2")][:2] == ["Findings", "Contents"]
    findings, held_out = page.find(id="findings").text, unconverged.validation.predictions
    rmse, baseline = (
        np.sqrt(np.mean((held_out[name] - held_out["observed"]) ** 2))
        for name in ("mean", "baseline")
    )
    assert f"of PM10 is {rmse:.2f} µg/m³, against {baseline:.2f} µg/m³" in findings
    inside = held_out["observed"].between(held_out["lower"], held_out["upper"])
    assert f"intervals hold {inside.mean():.1%} of the {len(inside)} held-out" in findings
    mean = unconverged.surface["mean"]
    assert f"runs from {mean.min().item():.1f} to {mean.max().item():.1f} µg/m³" in findings
    assert "was not tested" in findings

    linked = [(each.text, page.select_one(each["href"]).h2.text) for each in page.select("nav a")]
    assert linked == [(each.text, each.text) for each in page.select(".chapter h2")]
    assert not raw_keys(page)
    assert "RMSE (µg/m³)" in [each.text for each in page("th")]
    assert all(each["alt"] for each in page("img"))


@pytest.mark.parametrize("width", [320, 390])
def test_a_phone_hides_nothing_without_saying_so(browser, unconverged, oversized, width):
    browser.screen(width, 800, touch=True)
    for path in (oversized[0], unconverged.report):
        browser.get(path.as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") == width
        found = browser.execute_script(SCROLLERS)
        assert {tuple(each) for each in found} == {(True, True), (False, False)}

    # The still maps are stacked and whole, and no picture is too small for its lettering.
    maps = [each.rect for each in browser.all(".gallery img")]
    assert len(maps) == 3
    assert all(0.8 * width < each["width"] <= width - each["x"] for each in maps)
    scales = browser.execute_script(
        "return [...document.images].map("
        "(each) => each.width / parseFloat(each.style.getPropertyValue('--width')))"
    )
    assert min(scales) > 0.59  # Lettering of 10 points is then 8 pixels high.


def test_a_tables_labels_stay_in_view_as_it_scrolls(browser, oversized):
    browser.screen(320, 800, touch=True)
    browser.get(oversized[0].as_uri())
    browser.execute_script("document.querySelector('.scroller').scrollLeft = 9999")
    label, *_, last = (
        browser.execute_script("return arguments[0].getBoundingClientRect()", each)
        for each in browser.all("tbody tr")[0].find_elements("tag name", "td")
    )
    assert 0 <= label["left"] < label["right"] <= last["left"] < 320


def printed(browser, path, paper):
    """The text of each page, as far as it lies on the paper."""
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    browser.get(path.as_uri())
    size = dict(zip(["paperWidth", "paperHeight"], PAPERS[paper], strict=True))
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", size)["data"])
    command = ["pdftotext", "-layout", "-enc", "UTF-8", "-", "-"]
    return subprocess.check_output(command, input=pdf).decode().split("\f")


@pytest.mark.parametrize("paper", PAPERS)
def test_paper_loses_no_column_and_repeats_each_header(browser, oversized, paper):
    path, frame = oversized
    pages = printed(browser, path, paper)
    seen = set()
    for page in pages:
        for cell in re.findall(r"10,\d{3},\d{3}", page):
            seen.add(value := int(cell.replace(",", "")))
            assert f"Head{value % 1000}x" in page
    assert seen == set(frame.to_numpy().ravel())
    assert sum("Head0x" in page for page in pages) > 1
    assert "Scroll" not in "".join(pages)


@pytest.mark.parametrize("paper", PAPERS)
def test_a_whole_report_fits_between_the_margins(browser, unconverged, oversized, paper):
    """Otherwise Chromium would shrink all of it, and other browsers cut it."""
    width = int((PAPERS[paper][0] - 30 / 25.4) * 96)
    browser.screen(width)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        for path in (oversized[0], unconverged.report):
            browser.get(path.as_uri())
            right = browser.execute_script(
                "return Math.max(...[...document.querySelectorAll('table, img')].map("
                "(each) => each.getBoundingClientRect().right))"
            )
            assert right <= width
        assert not browser.all(".interactive")[0].is_displayed()
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda data: aq.LandUseRegression("pm25", data, ["roads"]), "includes both"),
        (lambda data: aq.LandUseRegression("pm25", data, ["roads"], quantile=0.9), "0.9 quantile"),
        (lambda data: aq.Model("pm25 ~ 1", data, priors={"noise_sd": 1}), "without instrument"),
    ],
    ids=["land use", "quantile", "stated noise"],
)
def test_a_map_is_called_free_of_noise_only_if_it_is(make, words):
    data = aq.ensembles.simulate(sites=20, days=1)
    fit = make(data).fit()
    options = {"resolution": 100, "covariates": {"roads": 2} if fit.model.covariates else None}
    air = fit.map(**options)
    assert words in what_is_mapped(fit, air)
    if not fit.model.quantile:
        readings = fit.map(target="measurement", **options)
        assert air["sd"].equals(readings["sd"]) == (words == "includes both")
        assert "with its noise" in what_is_mapped(fit, readings)


def test_poor_scores_are_warnings(unconverged):
    model, table = unconverged.fit.model, unconverged.validation.predictions

    def changed(**columns):
        return replace(unconverged.validation, predictions=table.assign(**columns))

    assert error_finding(changed(baseline=table["observed"]), model).warns
    assert not error_finding(changed(baseline=0.0), model).warns
    narrow = coverage_finding(changed(covered=np.arange(len(table)) % 4 > 0))
    assert narrow.warns and "too narrow" in narrow.text
    assert not coverage_finding(changed(covered=np.arange(len(table)) % 15 > 0)).warns


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("matern_range", "Range of the Matérn field (km)"),
        ("static2_sd", "SD of the static field at scale 2"),
        ("noise_sd[sensor]", "SD of the noise: sensor"),
        ("noise_correlation[a,b]", "Correlation in the noise: a and b"),
        ("wind_matern_sd", "SD of the term “wind_matern”"),
        ("temperature_range", "Coefficient of temperature_range"),
    ],
)
def test_parameters_are_put_in_words(name, words):
    assert parameter_in_words(name, ["temperature_range"]) == words


def test_a_count_of_days_is_not_in_the_readings_unit():
    days = Quantity("PM10", "µg/m³").summarised("days over 50")
    assert (days.name, days.amount(3.5)) == ("days with PM10 over 50 µg/m³", "3.50 days")


@given(st.floats(-1e12, 1e12, allow_subnormal=False))
def test_a_number_keeps_three_digits(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)
    assert not number(value).endswith(".")


def test_a_table_says_what_it_leaves_out():
    frame = pd.DataFrame({"mean": range(20), "sd": np.nan, "baseline_rmse": 1.0})
    columns = [
        TableColumn("mean", "Mean"),
        TableColumn("sd", "SD"),
        TableColumn("absent", "Absent"),
    ]
    table = ReportTable("", frame.rename_axis("site"), columns, file="all.csv", most_rows=15)
    assert [[each.heading for each in part] for part in table.parts()] == [["Site", "Mean"]]
    assert table.note == "These are the first 15 of 20 rows. The whole table is in all.csv."
