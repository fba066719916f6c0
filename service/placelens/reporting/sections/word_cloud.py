"""Report blocks for the word cloud of captions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.reporting.document import Block, Download, Figure, Heading, Paragraph
from placelens.reporting.style import BLUE, FIGURE_WIDTH_INCHES, GREEN, NEAR_BLACK, RED, create_subplots
from placelens.reporting.style import Figure as MatplotlibFigure
from placelens.utils.duckdb_sandbox import open_sandboxed_connection
from placelens.utils.errors import require_extra

with require_extra("report"):
    from matplotlib.font_manager import findfont
    from wordcloud import STOPWORDS, WordCloud

MIN_CAPTIONS = 10
_MAX_CAPTIONS = 100_000
_MAX_WORDS = 80
# Links, email addresses and @names are removed first, since they can identify a person.
_WORD_COUNT_QUERY = r"""
    SELECT word, count(*) AS captions FROM (
        SELECT unnest(list_distinct(regexp_extract_all(
            regexp_replace(
                replace(lower(nfc_normalize(text)), chr(8217), ''''), '(https?://|www\.|\S*@)\S*', ' ', 'g'
            ),
            '\pL[\pL\pM]+(?:''\pL+)?'
        ))) AS word FROM texts
    ) WHERE NOT list_contains($stopwords, word)
    GROUP BY word HAVING captions >= $min_captions ORDER BY captions DESC, word
"""


def count_words(captions: pa.Array) -> pa.Table:
    """Counts the `captions` that contain each word, in descending order, without stop words or rare words."""
    with open_sandboxed_connection() as connection:
        connection.register("texts", pa.table({"text": captions}))
        parameters = {"stopwords": sorted(STOPWORDS), "min_captions": MIN_CAPTIONS}
        return connection.sql(_WORD_COUNT_QUERY, params=parameters).to_arrow_table()


def build_word_cloud_blocks(rows: pa.Table, source: str, seed: int) -> Iterator[Block]:
    """Yields the word cloud and its counts. `source` names the rows in the caption.

    `rows` has the text column, and then optionally the post id. A post's caption counts once.
    """
    rows = rows.filter(pc.is_valid(rows[0]))
    if rows.num_columns > 1:
        has_post = pc.is_valid(rows[1])
        post_rows = rows.filter(has_post).group_by(rows.column_names, use_threads=False).aggregate([])
        rows = pa.concat_tables([post_rows.select(rows.column_names), rows.filter(pc.invert(has_post))])
    sample_description = f"{len(rows):,} captions"
    if len(rows) > _MAX_CAPTIONS:
        sample_description = f"a random {_MAX_CAPTIONS:,} of {sample_description}"
        rows = rows.take(np.random.default_rng(seed).choice(len(rows), _MAX_CAPTIONS, replace=False))
    counts = count_words(rows[0].cast(pa.string()))
    yield Heading("Words in the captions")
    if not len(counts):
        yield Paragraph(
            f"There is no word cloud: no word is in {MIN_CAPTIONS} of the {sample_description}.", caution=True
        )
        return
    yield Figure(
        "word-cloud",
        f"The most common words in {sample_description} of {source}. A larger word is in more captions, and "
        "colour has no meaning. "
        f"Links, @names, common English words and words in fewer than {MIN_CAPTIONS} captions are left out.",
        lambda: _draw_word_cloud(counts, seed),
    )
    yield Download("words", "The number of captions with each word", counts)


def _draw_word_cloud(counts: pa.Table, seed: int) -> MatplotlibFigure:
    """Draws the most frequent words in `counts`. `seed` fixes their layout and colours."""
    cloud = WordCloud(
        findfont("DejaVu Sans"),
        width=560,
        height=260,
        scale=3,
        margin=5,
        background_color="white",
        max_font_size=64,
        min_font_size=7,
        prefer_horizontal=1,
        random_state=seed,
        color_func=lambda *_, random_state, **__: random_state.choice([BLUE, RED, GREEN, NEAR_BLACK]),
    )
    cloud.generate_from_frequencies(dict(zip(*counts[:_MAX_WORDS].to_pydict().values(), strict=True)))
    figure, (axes,) = create_subplots(1, 1, FIGURE_WIDTH_INCHES * cloud.height / cloud.width)
    axes.imshow(cloud.to_array(), interpolation="none")
    axes.set_axis_off()
    return figure
