"""From chapters to the page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot

import bayesaq as aq
from bayesaq.runtime import progress
from bayesaq.runtime.files import replacing
from bayesaq.study.interactive import POLICY, TEMPLATES, interactive_map
from bayesaq.study.report.chapters import Block, Chapter, Finding, Gallery, Picture

_CSS_DPI = 96
#: Pictures have this resolution, or more if they need it to have so many pixels across.
_LEAST_DPI, _LEAST_PIXELS = 110, 700
_MARGIN = 0.1  # In inches.


class FrontMatter(NamedTuple):
    """What comes before the contents."""

    title: str
    description: str
    fitted: str  #: what was fitted to what, in a sentence
    formula: str
    #: Each with the number of the chapter that says more, from 1, if any does.
    findings: Sequence[tuple[Finding, int | None]]


def _image(picture: Picture) -> dict[str, object]:
    """Its address, and its width in CSS pixels at the size that it was drawn for."""
    with pyplot.ioff():
        figure = picture.draw()
    buffer, dpi = io.BytesIO(), max(_LEAST_DPI, _LEAST_PIXELS / figure.get_figwidth())
    # With its layout done and its bounds given, the figure is drawn once and not twice.
    figure.set_dpi(dpi)
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    bounds = figure.get_tightbbox().padded(_MARGIN)
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches=bounds)
    pyplot.close(figure)
    png = buffer.getvalue()
    pixels = int.from_bytes(png[16:20])  # The first field of a PNG's header.
    return {
        "source": "data:image/png;base64," + base64.b64encode(png).decode(),
        "width": round(pixels * _CSS_DPI / dpi),
        "words": picture.caption,
    }


def _pictures(block: Block) -> Sequence[Picture]:
    if isinstance(block, Picture):
        return [block]
    return block.pictures if isinstance(block, Gallery) else []


def write_page(path: Path, front: FrontMatter, chapters: Sequence[Chapter]) -> None:
    """Draw the chapters' pictures, and write them with all else as one file."""
    total = sum(len(_pictures(block)) for chapter in chapters for block in chapter.blocks)
    with progress.bar("Drawing the report", total) as advance:

        def images(block: Block) -> list[dict[str, object]]:
            drawn = [_image(each) for each in _pictures(block)]
            advance(len(drawn))
            return drawn

        page = TEMPLATES.get_template("report/report.html").render(
            front._asdict(),
            policy=POLICY,
            chapters=chapters,
            kind=lambda block: type(block).__name__,
            images=images,
            interactive_map=interactive_map,
            version=aq.__version__,
        )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
