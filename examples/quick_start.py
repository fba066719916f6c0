"""Embeds a directory and shows a search. With no directory, it draws a small synthetic sample first.

python examples/quick_start.py ENCODER [DIRECTORY]
"""

import shlex
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw

import placelens
from placelens.cli import app


def draw_sample(directory: Path) -> None:
    """Draw 18 synthetic photos of houses, towers and trees, skipping those that exist."""
    directory.mkdir(exist_ok=True)
    skies = {"day": "skyblue", "dusk": "salmon", "night": "midnightblue"}
    for subject, (time, sky), left in product(("house", "tower", "tree"), skies.items(), (40, 140)):
        path = directory / f"{subject}-{time}-{left}.png"
        if path.exists():
            continue
        image = Image.new("RGB", (320, 240), sky)
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 200, 320, 240), "darkolivegreen")
        if subject == "house":
            draw.rectangle((left, 120, left + 130, 205), "wheat")
            draw.polygon((left - 12, 120, left + 65, 60, left + 142, 120), "firebrick")
            draw.rectangle((left + 50, 155, left + 80, 205), "saddlebrown")
        elif subject == "tower":
            draw.rectangle((left, 20, left + 90, 205), "slategrey")
            for x, y in product(range(left + 10, left + 80, 26), range(30, 190, 24)):
                draw.rectangle((x, y, x + 16, y + 14), "khaki")
        else:
            draw.rectangle((left + 50, 120, left + 72, 205), "saddlebrown")
            draw.ellipse((left, 35, left + 122, 145), "forestgreen")
        image.save(path)


def run_command(*arguments: str) -> None:
    """Print a placelens command and run it."""
    print(f"\n$ placelens {shlex.join(arguments)}", flush=True)
    with suppress(SystemExit):
        app(arguments, prog_name="placelens")


encoder = sys.argv[1]
photos = sys.argv[2] if len(sys.argv) > 2 else ""
# The sample gets a store of its own, so that it never mixes with real photos.
options = () if photos else ("--store", "sample-photos/.store")
if not photos:
    photos = "sample-photos"
    draw_sample(Path(photos))
try:
    run_command("embed", photos, "--encoder", encoder, *options)
    store = placelens.open(options[1] if options else None)
    ids, _ = next(store.get_vector_set("photos", encoder).iterate_batches(1))
    run_command("search", "--id", ids[0].as_py(), "-k", "5", "--encoder", encoder, *options)
except placelens.PlacelensError as error:
    sys.exit(f"Error: {error}")
