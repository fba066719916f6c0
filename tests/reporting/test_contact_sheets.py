"""Text on a contact sheet is wrapped, because eliding a word such as "not" reverses its meaning."""

from itertools import combinations

import pytest
import shapely
from PIL import Image, ImageDraw

from placelens.reporting.contact_sheets import Card, CardGroup, ContactSheet


@pytest.fixture
def drawn_lines(monkeypatch):
    """The text and the bounding box of each line that Pillow is asked to draw."""
    lines = []

    def record_text(draw, corner, text, _colour, font):
        if text:
            lines.append((text, shapely.box(*draw.textbbox(corner, text, font))))

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    return lines


def test_long_headings_and_captions_keep_every_word_and_do_not_overlap(drawn_lines):
    texts = [
        "Predicted wrongly when held out",
        "Evidence for “not low access”",
        "Label: low access\nHeld-out prediction: not low access",
    ]
    group = CardGroup(texts[0], [Card(Image.new("RGB", (320, 240)), *texts[1:])])
    image = ContactSheet([group] * 8).render_image("")
    assert " ".join(text for text, _ in drawn_lines).split() == " ".join(texts).split() * 8
    boxes = [box for _, box in drawn_lines]
    assert not any(left.intersects(right) for left, right in combinations(boxes, 2))
    assert all(shapely.box(0, 0, *image.size).contains(box) for box in boxes)


def test_long_id_keeps_both_ends_and_long_detail_has_three_lines(drawn_lines):
    card = Card(Image.new("RGB", (320, 240)), f"start{'0' * 200}end", "word " * 1_000)
    ContactSheet([CardGroup("", [card])]).render_image("", margin=0)
    (caption, _), *detail_lines = drawn_lines
    assert caption.startswith("start") and caption.endswith("end") and len(detail_lines) == 3
    assert all(box.bounds[2] <= 240 for _, box in drawn_lines)
