"""The steps that operations.py times, in an order in which each finds its inputs in the store."""

from dataclasses import dataclass, field
from typing import Any

INTERFACES = ("cli", "python", "http", "ray")
MIN_ROW_COUNT = 1000
MIXED = {"encoder": "mixed"}
CLIP = {"encoder": "tiny-clip"}
FEW_PHOTOS = {"where": "number < 500"}
ONE_FIT = {"split": "holdout", "epochs": 2, "overwrite": True}


@dataclass(frozen=True)
class Step:
    """A function of `placelens` with its arguments, and the equivalent HTTP request if there is one."""

    operation: str
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    route: str | None = None
    body: dict[str, Any] | None = None  # None sends `options`
    is_read_only: bool = False
    only: tuple[str, ...] = INTERFACES
    min_working_rows: int = 0  # with fewer rows the step does nothing, so its growth is not checked

    def has_interface(self, interface: str) -> bool:
        return interface in self.only and (interface != "http" or self.route is not None)

    def has_row_count(self, row_count: int) -> bool:
        """Returns False for `demo` at the larger sizes, since it creates a store of its own."""
        return self.operation != "demo" or row_count <= MIN_ROW_COUNT


STEPS = {
    "add": Step("add", ["photos.parquet"]),
    "add-again": Step("add", ["photos.parquet"]),
    "embed": Step("embed", [], CLIP),
    "embed-again": Step("embed", ["photos.parquet"], CLIP),
    "add-vectors": Step("add", ["vectors.parquet"], {"vectors": "mixed"}),
    "status": Step("status", route="GET store", is_read_only=True),
    "doctor": Step("doctor", is_read_only=True),
    "index": Step("index", [], MIXED | {"rebuild": True}, min_working_rows=50_000),
    "search": Step("search", [], MIXED | {"id": "7"}, "POST search", is_read_only=True),
    "search-where": Step(
        "search", [], MIXED | {"id": "7", "where": "dish = 3"}, "POST search", is_read_only=True
    ),
    "confusions": Step("confusions", [], MIXED | {"label": "dish", "k": 100}, "POST confusions"),
    "duplicates": Step("duplicates", [], MIXED | {"threshold": 0.9999}),
    "cluster-photos": Step("cluster_photos", [], MIXED | {"k": 20, "refit": True}),
    "score-concepts": Step("score_concepts", ["ugali"], CLIP),
    "add-map": Step("add", ["tracts.gpkg"], {"table": "tracts"}),
    "join": Step("join", ["photos", "tracts"], {"within": True}),
    "derive": Step("derive", ["photos", "poor", "income < 50000"]),
    "aggregate-columns": Step("aggregate_columns", ["income"], {"hexagons": 8, "name": "hexagons"}),
    "pair": Step("pair", [], {"before": "2011", "after": "2019"}),
    "sample": Step("sample", ["tracts"], {"grid": 0.001}),
    "train": Step(
        "train", [], MIXED | {"label": "dish", "name": "dish", "where": "county < 2", "overwrite": True}
    ),
    "train-bags": Step("train", [], MIXED | ONE_FIT | {"label": "poor", "bag": "GEOID", "name": "bags"}),
    "predict": Step("predict", ["dish"]),
    "predict-bags": Step("predict", ["bags"]),
    "predict-photos": Step(
        "predict_photos",
        ["dish"],
        {"ids": ["7"]},
        "POST runs/dish/predict",
        is_read_only=True,
        only=("python", "http"),
    ),
    "evaluate-run": Step("evaluate_run", ["dish"], {"where": "county = 2"}),
    "find-label-errors": Step("find_label_errors", ["dish"]),
    "review": Step("review", ["dish"], {}, "POST runs/dish/review", is_read_only=True),
    "label": Step("label", ["dish", "labels.csv"], {}, "POST labels", {"column": "dish", "labels": {"7": 1}}),
    "retrain": Step("retrain", ["dish"], {}, "POST runs/dish/retrain"),
    "compare": Step("compare", ["dish", "dish-r2"]),
    "trends": Step("trends", ["dish"], {"region": "county", "period": "year"}),
    "trends-tracts": Step("trends", ["dish"], {"region": "GEOID", "period": "year"}),
    "report": Step("report", ["bags"], {"out": "output/report"}),
    "export-run": Step("export_run", ["dish", "output/dish.zip"]),
    "import-run": Step("import_run", ["output/dish.zip"], {"name": "imported", "overwrite": True}),
    "scan": Step("scan", ["photos"], only=("python",)),
    "read-dataframe": Step("read_dataframe", ["photos"], only=("python",)),
    "export": Step("export", ["photos", "output/photos.parquet"]),
    "export-vectors": Step("export", ["photos", "output/vectors.parquet"], MIXED),
    "export-lance": Step("export", ["photos", "output/photos.lance"], MIXED),
    "tune": Step("tune", [], FEW_PHOTOS | ONE_FIT | {"label": "dish", "encoder": "tiny", "name": "tuned"}),
    "explain": Step("explain", ["tuned"], {"out": "output/explained.jpg"}),
    "detect": Step("detect", [], FEW_PHOTOS | {"model": "tiny-detr", "overwrite": True}),
    "apply-function": Step(
        "apply_function", ["functions.py:get_widths"], FEW_PHOTOS | {"name": "pixels", "overwrite": True}
    ),
    "measure-quality": Step("measure_quality", [], FEW_PHOTOS),
    "train-segmenter": Step(
        "train_segmenter",
        ["images", "masks"],
        {"classes": "ground,tree,sky", "name": "probe", "encoder": "tiny-vit", "size": 64, "overwrite": True},
    ),
    "segment-photos": Step("segment_photos", [], FEW_PHOTOS | {"model": "probe", "overwrite": True}),
    "run": Step("run", ["study.toml"]),
    "run-again": Step("run", ["study.toml"]),
    "embed-one": Step("embed", ["new.jpg"], CLIP, "POST photos"),
    "cut-panoramas": Step("cut_panoramas", ["panoramas"], {"out": "output/views"}),
    "collect": Step("collect", [], {"points": "points.csv"}),
    "forget": Step("forget", [], {"where": "number % 1000 = 999"}),
    "demo": Step("demo", [], {"folder": "output/demo"}),
    "serve": Step("serve", route="GET /readyz", only=("http",)),  # from its start until it is ready
}
