"""What the tasks that flag images by an anomaly score have in common when they are evaluated."""

from collections.abc import Callable
from typing import Any

import numpy as np

from striate.components.report.page import Section
from striate.components.tasks.anomaly import NORMAL, AnomalyLabels
from striate.components.tasks.evaluator import Evaluator, Row
from striate.components.tasks.predictor import Prediction, Predictor
from striate.components.tasks.ranking import Ranking


class DetectionEvaluator(Evaluator[AnomalyLabels]):
    """A row has the `truth`, which is `NORMAL` or a kind of defect, the `anomaly_score` and `is_anomaly`."""

    class_metric = "score"
    metric_without_anomalies: str  # the main one if the test split has none

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        has_anomalies = predictor.model.labels_as(AnomalyLabels).has_anomalies
        self.main_metric = "auroc" if has_anomalies else self.metric_without_anomalies

    def use_metric(self, metric: str) -> bool:
        if metric in ("auroc", self.metric_without_anomalies):
            self.main_metric = metric
        return super().use_metric(metric)

    def caption(self, row: Row) -> str:
        return self.predictor.summary(row)

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        scores = float(first["anomaly_score"]), float(second["anomaly_score"])
        return abs(scores[0] - scores[1]) / max(*scores, 1e-9)

    def classes_in(self, row: Row) -> set[str]:
        return {row["truth"]}

    def class_scores(self, rows: list[Row], labels: AnomalyLabels) -> dict[str, float]:
        """The true negative rate for normal images, and max(0, 2 * AUROC - 1) for each kind of anomaly."""
        kinds = by_kind(rows)
        if not (ordinary := kinds.pop(NORMAL, [])):
            return {}
        scores = {kind: max(0.0, 2 * auroc(own + ordinary) - 1) for kind, own in kinds.items()}
        return {NORMAL: 1 - share_flagged(ordinary), **scores}

    def sample_size(self, rows: list[Row], labels: AnomalyLabels) -> int:
        ordinary = sum(row["truth"] == NORMAL for row in rows)
        return min(ordinary, len(rows) - ordinary) if self.main_metric == "auroc" else ordinary

    def worst_score(self, rows: list[Row], labels: AnomalyLabels) -> float:
        return self.baseline_score(rows, labels)


def detection_metrics(rows: list[Row]) -> dict[str, float]:
    ordinary, defects = ([row for row in rows if (row["truth"] == NORMAL) == side] for side in (True, False))
    found = {"auroc": auroc(rows), "detection_rate": share_flagged(defects)} if defects else {}
    return found | {"false_alarm_rate": share_flagged(ordinary)}


def threshold_section(rows: list[Row], text: str) -> Section:
    from striate.components.report import charts

    kinds = by_kind(rows)
    table: list[list[Any]] = [["kind", "test images", "share flagged", "auroc"]]
    for kind, own in kinds.items():
        table.append([kind, len(own), share_flagged(own), "-" if kind == NORMAL else auroc(own + kinds[NORMAL])])
    ranked = {kind: np.sort(columns(own)[1])[:: len(own) // 200 + 1] for kind, own in kinds.items()}
    series = {kind: (scores, np.linspace(1, 0, len(scores))) for kind, scores in ranked.items()}
    chart = charts.lines("Share of images above a score", "anomaly score", series)
    return Section("Detection by kind", text, table=table, charts=[chart])


def by_kind(rows: list[Row]) -> dict[str, list[Row]]:
    return {kind: [row for row in rows if row["truth"] == kind] for kind in sorted({row["truth"] for row in rows})}


def share_flagged(rows: list[Row]) -> float:
    return sum(row["is_anomaly"] for row in rows) / max(len(rows), 1)


def columns(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image is truly an anomaly, and its score."""
    return np.array([row["truth"] != NORMAL for row in rows], bool), np.array([row["anomaly_score"] for row in rows])


def weighted_auroc(rows: list[Row]) -> Callable[[np.ndarray], float]:
    return Ranking(*columns(rows)).auroc


def auroc(rows: list[Row]) -> float:
    return weighted_auroc(rows)(np.ones(len(rows)))
