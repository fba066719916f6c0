import numpy as np
import pyarrow as pa
import pytest
import shapely
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg

from placelens.reporting.choropleth import draw_choropleth

SHAPE_BUILDERS = {
    "polygon": lambda lon, lat: shapely.box(lon - 0.01, lat - 0.01, lon + 0.01, lat + 0.01),
    "line": lambda lon, lat: shapely.LineString([(lon - 0.01, lat), (lon + 0.01, lat)]),
    "point": shapely.Point,
}


def draw_means(shapes, values):
    figure = draw_choropleth(pa.table({"a_mean": values, "geometry": shapely.to_wkb(shapes)}), ["a"])
    figure.set_dpi(200)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return figure, np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255


@pytest.mark.parametrize("kind", SHAPE_BUILDERS)
@pytest.mark.parametrize("west", [10, 179.96])
def test_shapes_have_the_colours_of_their_means(kind, west):
    longitudes = west + np.array([0, 0.025, 0.06, 0.09])
    shapes = [SHAPE_BUILDERS[kind]((lon + 180) % 360 - 180, -17) for lon in longitudes]
    figure, pixels = draw_means([*shapes, None], [1.0, 5.0, 2.0, None, 3.0])
    axes = figure.axes[0]
    assert np.ptp(axes.get_xlim()) < 0.2
    expected = [*colormaps["viridis"]([0.0, 1.0, 0.25])[:, :3], [200 / 255] * 3]
    for lon, colour in zip(longitudes, expected, strict=True):
        x, y = axes.transData.transform((lon, -17)).astype(int)
        assert pixels[y, x] == pytest.approx(colour, abs=0.03)


def test_distant_cities_get_separate_panels():
    shapes = [shapely.Point(lon + index / 200, 40.1) for lon in (-74.1, 2.3) for index in range(10)]
    figure, _ = draw_means(shapes, np.arange(20.0))
    assert {axes.get_title() for axes in figure.axes[:2]} == {"40.1°N 74.1°W", "40.1°N 2.3°E"}
