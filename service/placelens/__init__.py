"""Embed geotagged photos once, then search and learn from the vectors.

Every command is a function of the same name that takes the store, or its path, first:

    store = placelens.open("my-store")
    placelens.embed(store, "photos/")
    placelens.search(store, text="a corner shop")
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from placelens.utils.environment import disable_telemetry
from placelens.utils.errors import PlacelensError, PlacelensWarning

if TYPE_CHECKING:
    from placelens.analysis.audit import Audit
    from placelens.analysis.trend_counts import TrendsResult
    from placelens.api.serve import serve
    from placelens.encoders.fidelity import Fidelity
    from placelens.operations._label_events import LabelConflict
    from placelens.operations.add import AddResult, add
    from placelens.operations.aggregate_columns import AggregateResult, aggregate_columns
    from placelens.operations.apply_function import apply_function
    from placelens.operations.cluster_photos import ClusterResult, cluster_photos
    from placelens.operations.collect import CollectResult, collect
    from placelens.operations.compare import CompareResult, compare
    from placelens.operations.confusions import confusions
    from placelens.operations.cut_panoramas import CutPanoramasResult, cut_panoramas
    from placelens.operations.derive import DeriveResult, derive
    from placelens.operations.detect import DetectResult, detect
    from placelens.operations.doctor import DiagnosticCheck, DoctorResult, doctor
    from placelens.operations.duplicates import DuplicatesResult, duplicates
    from placelens.operations.embed import EmbedResult, embed
    from placelens.operations.evaluate_run import EvaluationResult, evaluate_run
    from placelens.operations.explain import ExplainResult, explain
    from placelens.operations.export import ExportResult, export
    from placelens.operations.export_run import ExportRunResult, export_run
    from placelens.operations.find_label_errors import LabelErrorsResult, find_label_errors
    from placelens.operations.forget import ForgetResult, forget
    from placelens.operations.import_run import ImportRunResult, import_run
    from placelens.operations.index import IndexResult, index
    from placelens.operations.join import JoinResult, join
    from placelens.operations.label import Labelled, label
    from placelens.operations.measure_quality import measure_quality
    from placelens.operations.open import open
    from placelens.operations.pair import PairResult, pair
    from placelens.operations.predict import PredictResult, predict
    from placelens.operations.predict_photos import Prediction, Predictions, predict_photos
    from placelens.operations.read_dataframe import read_dataframe
    from placelens.operations.report import report
    from placelens.operations.retrain import retrain
    from placelens.operations.review import ReviewResult, review
    from placelens.operations.sample import SampleResult, sample
    from placelens.operations.scan import scan
    from placelens.operations.score_concepts import ConceptsResult, score_concepts
    from placelens.operations.search import search
    from placelens.operations.segment_photos import SegmentResult, segment_photos
    from placelens.operations.status import StatusResult, TableStatus, VectorSetStatus, status
    from placelens.operations.train import train
    from placelens.operations.train_segmenter import TrainSegmenterResult, train_segmenter
    from placelens.operations.trends import trends
    from placelens.operations.tune import tune
    from placelens.pipeline.photo_job import PhotoJobResult
    from placelens.reporting.publishing import ReportResult
    from placelens.store import Store
    from placelens.studies.run import StudyResult, run
    from placelens.studies.runner import StepResult
    from placelens.synthetic.demo import DemoResult, demo
    from placelens.training.attribution import HeatMap
    from placelens.training.run_report import RunReport

    __version__: str

__all__ = [
    "AddResult",
    "AggregateResult",
    "Audit",
    "ClusterResult",
    "CollectResult",
    "CompareResult",
    "ConceptsResult",
    "CutPanoramasResult",
    "DemoResult",
    "DeriveResult",
    "DetectResult",
    "DiagnosticCheck",
    "DoctorResult",
    "DuplicatesResult",
    "EmbedResult",
    "EvaluationResult",
    "ExplainResult",
    "ExportResult",
    "ExportRunResult",
    "Fidelity",
    "ForgetResult",
    "HeatMap",
    "ImportRunResult",
    "IndexResult",
    "JoinResult",
    "LabelConflict",
    "LabelErrorsResult",
    "Labelled",
    "PairResult",
    "PhotoJobResult",
    "PlacelensError",
    "PlacelensWarning",
    "PredictResult",
    "Prediction",
    "Predictions",
    "ReportResult",
    "ReviewResult",
    "RunReport",
    "SampleResult",
    "SegmentResult",
    "StatusResult",
    "StepResult",
    "Store",
    "StudyResult",
    "TableStatus",
    "TrainSegmenterResult",
    "TrendsResult",
    "VectorSetStatus",
    "__version__",
    "add",
    "aggregate_columns",
    "apply_function",
    "cluster_photos",
    "collect",
    "compare",
    "confusions",
    "cut_panoramas",
    "demo",
    "derive",
    "detect",
    "doctor",
    "duplicates",
    "embed",
    "evaluate_run",
    "explain",
    "export",
    "export_run",
    "find_label_errors",
    "forget",
    "import_run",
    "index",
    "join",
    "label",
    "measure_quality",
    "open",
    "pair",
    "predict",
    "predict_photos",
    "read_dataframe",
    "report",
    "retrain",
    "review",
    "run",
    "sample",
    "scan",
    "score_concepts",
    "search",
    "segment_photos",
    "serve",
    "status",
    "train",
    "train_segmenter",
    "trends",
    "tune",
]
# A function is in the module of the same name in `operations`, except these, which call operations.
_FUNCTION_PACKAGES = {"serve": "api", "run": "studies", "demo": "synthetic"}
_CLASS_MODULES = {
    "AddResult": "operations.add",
    "AggregateResult": "operations.aggregate_columns",
    "Audit": "analysis.audit",
    "ClusterResult": "operations.cluster_photos",
    "CollectResult": "operations.collect",
    "CompareResult": "operations.compare",
    "ConceptsResult": "operations.score_concepts",
    "CutPanoramasResult": "operations.cut_panoramas",
    "DemoResult": "synthetic.demo",
    "DeriveResult": "operations.derive",
    "DetectResult": "operations.detect",
    "DiagnosticCheck": "operations.doctor",
    "DoctorResult": "operations.doctor",
    "DuplicatesResult": "operations.duplicates",
    "EmbedResult": "operations.embed",
    "EvaluationResult": "operations.evaluate_run",
    "ExplainResult": "operations.explain",
    "ExportResult": "operations.export",
    "ExportRunResult": "operations.export_run",
    "Fidelity": "encoders.fidelity",
    "ForgetResult": "operations.forget",
    "HeatMap": "training.attribution",
    "ImportRunResult": "operations.import_run",
    "IndexResult": "operations.index",
    "JoinResult": "operations.join",
    "LabelConflict": "operations._label_events",
    "LabelErrorsResult": "operations.find_label_errors",
    "Labelled": "operations.label",
    "PairResult": "operations.pair",
    "PhotoJobResult": "pipeline.photo_job",
    "PredictResult": "operations.predict",
    "Prediction": "operations.predict_photos",
    "Predictions": "operations.predict_photos",
    "ReportResult": "reporting.publishing",
    "ReviewResult": "operations.review",
    "RunReport": "training.run_report",
    "SampleResult": "operations.sample",
    "SegmentResult": "operations.segment_photos",
    "StatusResult": "operations.status",
    "StepResult": "studies.runner",
    "Store": "store",
    "StudyResult": "studies.run",
    "TableStatus": "operations.status",
    "TrainSegmenterResult": "operations.train_segmenter",
    "TrendsResult": "analysis.trend_counts",
    "VectorSetStatus": "operations.status",
}

disable_telemetry()


def _load_public_name(name: str) -> Any:
    """Import and return the object that `name`, an entry of `__all__`, refers to."""
    if name == "__version__":
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version("placelens")
        except PackageNotFoundError:  # a source tree that is not installed
            return "0+unknown"
    if name in _CLASS_MODULES:
        return getattr(import_module(f"placelens.{_CLASS_MODULES[name]}"), name)
    module = import_module(f"placelens.{_FUNCTION_PACKAGES.get(name, 'operations')}.{name}")
    return import_module("placelens._python_api").wrap_operation(getattr(module, name))


def __dir__() -> list[str]:
    # help() loads every name in dir(), and these two cannot load without the `report` extra.
    has_report_extra = find_spec("matplotlib") and find_spec("wordcloud")
    unavailable = () if has_report_extra else ("report", "ReportResult")
    return [name for name in __all__ if name not in unavailable]


if not TYPE_CHECKING:  # type checkers would otherwise accept any attribute

    def __getattr__(name: str) -> Any:
        # Names load on first use, so that `import placelens` and `--help` stay fast.
        if name not in __all__:
            raise AttributeError(f"module 'placelens' has no attribute {name!r}")
        return globals().setdefault(name, _load_public_name(name))
