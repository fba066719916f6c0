"""Contact sheets: groups of captioned photos, rendered as one image or as self-contained HTML."""

import base64
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from PIL import Image, ImageDraw, ImageFont, ImageOps

from placelens.reporting import faces
from placelens.reporting.thumbnails import PhotoSource, make_thumbnail
from placelens.utils.errors import PlacelensError, summarize_error

MAX_PHOTOS = 600
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")
_MAX_COLUMNS = 6
_MAX_LINES_PER_TEXT = 3
# Sizes in pixels.
_TILE_SIZE = 240
_GAP = 14
_LINE_HEIGHT = 22

_TEXT_COLOUR = "#222222"
_DETAIL_COLOUR = "#666666"
_RULE_COLOUR = "#767676"
_FRAME_COLOUR = "#f3f3f3"

Photo = PhotoSource | Image.Image | None


@dataclass(frozen=True)
class Card:
    """One or more photos above a caption and a line or two of detail."""

    photo: Photo
    caption: str
    detail: str
    extra_photos: Sequence[Photo] = ()  # under the same caption, such as the later photo of a pair

    @property
    def photos(self) -> list[Photo]:
        """All the card's photos, from left to right."""
        return [self.photo, *self.extra_photos]


@dataclass(frozen=True)
class CardGroup:
    """Cards under one heading, which may be empty."""

    heading: str
    cards: Sequence[Card]

    @property
    def column_count(self) -> int:
        """The group's width in tiles."""
        return min(sum(len(card.photos) for card in self.cards), _MAX_COLUMNS)

    @property
    def pixel_width(self) -> int:
        """The group's width in pixels."""
        return self.column_count * (_TILE_SIZE + _GAP) - _GAP


def check_destination(out: str | os.PathLike[str]) -> Path:
    """Returns `out` as a path, or raises if a contact sheet cannot be written there."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", *_IMAGE_SUFFIXES):
        raise PlacelensError(f"--out must end in .html, .png, .jpg or .pdf, and {path.name!r} does not.")
    if not path.parent.is_dir():
        raise PlacelensError(f"The directory {path.parent} does not exist. Create it, or change --out.")
    return path


def save_contact_sheet(
    out: str | os.PathLike[str], title: str, groups: Sequence[CardGroup], *, figure: Image.Image | None = None
) -> None:
    """Writes `groups` to `out`, as HTML or as an image according to its suffix. `figure` precedes them."""
    path = check_destination(out)
    sheet = ContactSheet(groups)
    try:
        if path.suffix.lower() == ".html":
            figure_jpeg = _encode_jpeg(figure, quality=95) if figure else None
            page = render_template("sheet.html", title=title, sheet=sheet, figure_jpeg=figure_jpeg)
            path.write_text(page, encoding="utf-8", errors="replace")
        else:
            save_image(sheet.render_image(title, figure=figure), path)
    except OSError as error:
        raise PlacelensError(f"Cannot write {path}: {summarize_error(error)}") from error


def save_image(image: Image.Image, path: Any) -> None:
    """Saves `image` in the format that the suffix of `path` names."""
    image.save(path, quality=90, compress_level=1, dpi=(220, 220))


def render_template(template: str, **values: Any) -> str:
    """Renders a file in `templates/`, HTML-escaping `values`."""
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(template).render(values)


class _TextLine(NamedTuple):
    text: str
    font_size: int
    colour: str


@dataclass(frozen=True)
class _GroupLayout:
    """The pixel positions of the bottom of a group's heading and of each card's top left corner."""

    group: CardGroup
    heading_bottom: int
    card_corners: list[tuple[int, int]]


class ContactSheet:
    """Card groups with their thumbnails loaded.

    Photos are shown uncropped, in frames whose height is the upper quartile of the thumbnails' heights.
    """

    def __init__(self, groups: Sequence[CardGroup], *, blur_faces: bool = False) -> None:
        self.groups = [group for group in groups if group.cards]
        photos = {
            _get_photo_key(photo): photo for group in groups for card in group.cards for photo in card.photos
        }
        with ThreadPoolExecutor(8) as pool:
            thumbnails = pool.map(partial(_load_thumbnail, blur_faces=blur_faces), photos.values())
            self._thumbnails = dict(zip(photos, thumbnails, strict=True))
        heights = sorted(thumbnail.height for thumbnail in self._thumbnails.values() if thumbnail)
        upper_quartile = heights[len(heights) * 3 // 4] if heights else 0
        self.frame_size = (_TILE_SIZE, max(upper_quartile, _TILE_SIZE // 2))

    def encode_jpeg(self, photo: Photo) -> bytes | None:
        """Returns the thumbnail of `photo` as JPEG, or None if the photo is missing."""
        thumbnail = self._thumbnails[_get_photo_key(photo)]
        return _encode_jpeg(thumbnail, quality=85) if thumbnail else None

    def render_image(
        self, title: str, margin: int = 28, title_size: int = 26, *, figure: Image.Image | None = None
    ) -> Image.Image:
        """Draws the whole sheet as one image, under `title` unless that is empty, and under `figure`."""
        top = margin + 2 * title_size if title else margin
        figure_width, figure_height = figure.size if figure else (0, 0)
        layouts, (sheet_width, sheet_height) = self._compute_layout(top + figure_height, margin)
        image = Image.new("RGB", (max(sheet_width, figure_width), sheet_height), "white")
        if figure:
            image.paste(figure, ((image.width - figure_width) // 2, top))
        draw = ImageDraw.Draw(image)
        title = _elide_middle(" ".join(title.split()), image.width - 2 * margin, title_size)
        _draw_lines(draw, margin, margin, [_TextLine(title, title_size, _TEXT_COLOUR)])
        for layout in layouts:
            group = layout.group
            if group.heading:
                left = layout.card_corners[0][0]
                lines = _wrap_heading(group)
                _draw_lines(draw, left, layout.heading_bottom - len(lines) * _LINE_HEIGHT, lines)
                rule_y = layout.heading_bottom + 5
                draw.line((left, rule_y, left + group.pixel_width - 1, rule_y), _RULE_COLOUR, 2)
            for card, (x, y) in zip(group.cards, layout.card_corners, strict=True):
                for index, photo in enumerate(card.photos):
                    image.paste(self._render_frame(photo), (x + index * (_TILE_SIZE + 2), y))
                _draw_lines(draw, x, y + self.frame_size[1] + 4, _wrap_card_text(card))
        return image

    def _compute_layout(self, top: int, margin: int) -> tuple[list[_GroupLayout], tuple[int, int]]:
        """Positions the groups side by side while they fit. Returns their layouts and the image's size."""
        cards = [card for group in self.groups for card in group.cards]
        line_count = max((len(_wrap_card_text(card)) for card in cards), default=0)
        heading_height = _LINE_HEIGHT * max((len(_wrap_heading(group)) for group in self.groups), default=0)
        column_width = _TILE_SIZE + _GAP
        row_height = self.frame_size[1] + line_count * _LINE_HEIGHT + _GAP + 4
        layouts = []
        column = 0
        column_count = 3  # the minimum, which leaves space for the title
        bottom = top
        for group in self.groups:
            if column + group.column_count > _MAX_COLUMNS:
                column = 0
                top = bottom
            cards_top = top + heading_height + _GAP if group.heading else top
            tile_index = 0
            corners = []
            for card in group.cards:
                row, column_offset = divmod(tile_index, _MAX_COLUMNS)
                corners.append(
                    (margin + (column + column_offset) * column_width, cards_top + row * row_height)
                )
                tile_index += len(card.photos)
            layouts.append(_GroupLayout(group, top + heading_height, corners))
            column += group.column_count
            column_count = max(column_count, column)
            bottom = max(bottom, corners[-1][1] + row_height + _GAP // 2)
        return layouts, (column_count * column_width - _GAP + 2 * margin, bottom - _GAP + margin)

    def _render_frame(self, photo: Photo) -> Image.Image:
        """Returns the thumbnail of `photo` padded to `frame_size`, or a placeholder if it is missing."""
        if thumbnail := self._thumbnails[_get_photo_key(photo)]:
            return ImageOps.pad(thumbnail, self.frame_size, color=_FRAME_COLOUR)
        placeholder = Image.new("RGB", self.frame_size, _FRAME_COLOUR)
        centre = (_TILE_SIZE / 2, self.frame_size[1] / 2)
        ImageDraw.Draw(placeholder).text(centre, "no photo", _DETAIL_COLOUR, load_font(15), anchor="mm")
        return placeholder


def _encode_jpeg(image: Image.Image, *, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _get_photo_key(photo: Photo) -> object:
    """Returns a dictionary key for `photo`. Pillow images are not hashable."""
    return id(photo) if isinstance(photo, Image.Image) else photo


def _load_thumbnail(photo: Photo, *, blur_faces: bool) -> Image.Image | None:
    """Returns `photo` scaled up or down so that its longer edge is `_TILE_SIZE`, or None if it is missing."""
    image = photo if isinstance(photo, Image.Image) else make_thumbnail(photo, _TILE_SIZE)
    if image is None:
        return None
    width, height = (max(round(length * _TILE_SIZE / max(image.size)), 1) for length in image.size)
    image = image.resize((width, height), Image.Resampling.LANCZOS)
    return faces.blur_faces(image) if blur_faces else image


@cache
def load_font(size: int) -> Any:
    """Loads Matplotlib's font if it is installed, since Pillow's default has few non-English glyphs."""
    package = find_spec("matplotlib")
    if package and package.origin:
        return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
    return ImageFont.load_default(size)


def _wrap_heading(group: CardGroup) -> list[_TextLine]:
    return _wrap_text(group.heading, group.pixel_width, 19, _TEXT_COLOUR)


def _wrap_card_text(card: Card) -> list[_TextLine]:
    """Returns the lines of the card's caption, followed by those of its detail."""
    width = len(card.photos) * _TILE_SIZE
    lines = _wrap_text(card.caption, width, 17, _TEXT_COLOUR)
    for detail in card.detail.split("\n", 1):
        lines += _wrap_text(detail, width, 15, _DETAIL_COLOUR)
    return lines


def _wrap_text(text: str, max_width: int, font_size: int, colour: str) -> list[_TextLine]:
    """Wraps `text` at spaces into 1 to `_MAX_LINES_PER_TEXT` lines, and elides what still overflows."""
    lines = [""]
    for word in text.split():
        extended_line = f"{lines[-1]} {word}".lstrip()
        can_break = lines[-1] and len(lines) < _MAX_LINES_PER_TEXT
        if can_break and load_font(font_size).getlength(extended_line) > max_width:
            lines.append(word)
        else:
            lines[-1] = extended_line
    return [_TextLine(_elide_middle(line, max_width, font_size), font_size, colour) for line in lines]


def _elide_middle(text: str, max_width: int, font_size: int) -> str:
    """Shortens `text` to `max_width` pixels. The middle is elided, as ids differ at either end."""
    fitted_text = text
    for end_length in range(min(len(text), max_width // 4) // 2, 0, -1):
        if load_font(font_size).getlength(fitted_text) <= max_width:
            break
        fitted_text = f"{text[:end_length]}...{text[-end_length:]}"
    return fitted_text


def _draw_lines(draw: ImageDraw.ImageDraw, left: int, top: int, lines: Sequence[_TextLine]) -> None:
    for index, line in enumerate(lines):
        draw.text((left, top + index * _LINE_HEIGHT), line.text, line.colour, load_font(line.font_size))
