import base64
import io
import re

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from placelens.reporting.contact_sheets import Card, CardGroup
from placelens.reporting.document import Document, Gallery
from placelens.reporting.faces import blur_faces
from placelens.reporting.publishing import write_report
from placelens.utils.progress import discard_progress
from tests.photos import encode_image


def make_scene(face_pixels, degrees=0):
    """Returns a thumbnail with Matplotlib's sample portrait off centre, and the box around its eyes."""
    portrait = Image.open(cbook.get_sample_data("grace_hopper.jpg")).crop((65, 20, 465, 420))
    side = 2 * face_pixels  # the face fills the middle half
    scene = Image.fromarray(np.random.default_rng(0).integers(100, 130, (180, 240, 3), np.uint8))
    scene.paste(portrait.rotate(degrees, Image.Resampling.BICUBIC).resize((side, side)), (230 - side, 10))
    x, y, radius = 230 - face_pixels, 10 + face_pixels, face_pixels // 3
    return scene, (x - radius, y - radius, x + radius, y + radius)


def measure_detail(image, box):
    return np.abs(np.diff(np.asarray(image.convert("L").crop(box), float), 2, axis=0)).mean()


@pytest.mark.parametrize(("face_pixels", "degrees"), [(16, 0), (30, 0), (80, 0), (40, 35), (40, -35)])
def test_face_is_blurred_and_the_rest_is_unchanged(face_pixels, degrees):
    scene, eyes = make_scene(face_pixels, degrees)
    blurred = blur_faces(scene)
    assert measure_detail(blurred, eyes) < 0.15 * measure_detail(scene, eyes)
    background = (0, 0, 50, 180)
    assert blurred.crop(background).tobytes() == scene.crop(background).tobytes()


@pytest.mark.parametrize("options", [{}, {"blur_faces": False}])
def test_report_blurs_faces_unless_asked_not_to(tmp_path, options):
    scene, eyes = make_scene(60)
    cards = [Card(photo, "caption", "") for photo in (encode_image(scene), scene)]
    document = Document("Title", None, False, [Gallery("photos", "Photos.", [CardGroup("", cards)])], "")
    write_report(document, tmp_path, [], pdf=False, progress=discard_progress, **options)
    encoded_photos = re.findall(r"data:image/jpeg;base64,([^\"]+)", (tmp_path / "report.html").read_text())
    photos = [Image.open(io.BytesIO(base64.b64decode(data))) for data in encoded_photos]
    is_blurred = [measure_detail(photo, eyes) < 0.2 * measure_detail(scene, eyes) for photo in photos]
    assert is_blurred == [not options] * 2
