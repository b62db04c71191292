"""COCO average precision, by pycocotools, from each image's ground truth and detections."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from striate.components.data import segmentation

# A row has "size", and lists "truth" and "found" of {"label", "box", "segmentation"}, with "crowd" and "area" for
# the ground truth and "score" for the detections.
Row = dict[str, Any]
SIZES = ("all", "small", "medium", "large")


class CocoEvaluation:
    def __init__(self, rows: list[Row], classes: list[str], kind: str) -> None:
        """`kind` is "box" or "mask". Ids are renumbered from 1, since pycocotools mis-scores an id of 0."""
        self.rows = rows
        self.classes = classes
        self.kind = kind
        with contextlib.redirect_stdout(io.StringIO()):
            self.coco = COCOeval(
                *(self._collection(part, kind) for part in ("truth", "found")), {"box": "bbox", "mask": "segm"}[kind]
            )
            # COCO counts 100 detections of a class in an image, which would cap the recall on crowded data.
            self.coco.params.maxDets = [max(100, *(len(row["truth"]) for row in rows))]
            self.coco.evaluate()
            self.coco.accumulate()
        self.precision = self.coco.eval["precision"][..., 0]  # [IoU, recall, class, size]; -1 where there is no truth

    def _collection(self, part: str, kind: str) -> COCO:
        ids = {name: index for index, name in enumerate(self.classes, 1)}
        annotations: list[dict] = []
        for image, row in enumerate(self.rows, 1):
            for obj in row[part]:
                if obj["label"] not in ids:
                    continue
                left, top, right, bottom = obj["box"]
                entry: dict[str, Any] = {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": ids[obj["label"]],
                }
                entry |= {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
                entry |= {"iscrowd": int(obj.get("crowd", False)), "score": obj.get("score", 1.0)}
                if kind == "mask":  # an object without a segmentation is ignored, like a crowd
                    entry["segmentation"] = segmentation.to_rle(
                        obj["segmentation"] or segmentation.rectangle(obj["box"]), row["size"]
                    )
                    entry["area"] = segmentation.area(entry["segmentation"], row["size"])
                    if not obj["segmentation"]:
                        entry["iscrowd"] = 1
                annotations.append(entry | ({"area": obj["area"]} if "area" in obj else {}))
        collection = COCO()
        collection.dataset = {
            "images": [
                {"id": image, "width": row["size"][0], "height": row["size"][1]}
                for image, row in enumerate(self.rows, 1)
            ],
            "categories": [{"id": index} for index in ids.values()],
            "annotations": annotations,
        }
        collection.createIndex()
        return collection

    def average(
        self, iou: int | slice = slice(None), label: int | slice = slice(None), size: str = "all"
    ) -> float | None:
        """None if there is no true object of that class and size. `iou` indexes 0.5, 0.55, ..., 0.95."""
        values = self.precision[iou, :, label, SIZES.index(size)]
        return float(values[values > -1].mean()) if (values > -1).any() else None

    def matches(self) -> list[dict[str, Any]]:
        """pycocotools' record for each class in each image, over all sizes."""
        return [entry for entry in self.coco.evalImgs if entry and entry["aRng"] == self.coco.params.areaRng[0]]

    def best_threshold(self) -> float:
        """The score threshold that maximises F1 at an IoU of 0.5, or 0.5 if there are no true positives."""
        objects, detections = self._outcomes()
        hits = np.cumsum([is_hit for _, _, is_hit in detections])
        if not hits.any():
            return 0.5
        best = int(np.argmax(hits / (np.arange(1, len(detections) + 1) + sum(objects.values()))))
        # Midway to the next score, so that the threshold has some slack even with few images.
        return (detections[best][0] + (detections[best + 1][0] if detections[best + 1 :] else 0.0)) / 2

    def errors(self, threshold: float) -> dict[str, dict[str, int]]:
        """By class, at an IoU of 0.5."""
        objects, detections = self._outcomes()
        kept = Counter((name, is_hit) for score, name, is_hit in detections if score >= threshold)
        return {
            name: {"objects": count, "missed": count - kept[name, True], "false alarms": kept[name, False]}
            for name, count in objects.items()
        }

    def _outcomes(self) -> tuple[dict[str, int], list[tuple[float, str, bool]]]:
        """Ground-truth counts by class; and (score, class, is true positive) for each detection, by falling score."""
        objects = dict.fromkeys(self.classes, 0)
        detections = []
        for entry in self.matches():
            name = self.classes[entry["category_id"] - 1]
            objects[name] += int(np.sum(entry["gtIgnore"] == 0))
            judged = zip(entry["dtScores"], entry["dtMatches"][0], entry["dtIgnore"][0], strict=True)
            detections += [(score, name, bool(match)) for score, match, is_ignored in judged if not is_ignored]
        return objects, sorted(detections, reverse=True)

    def weighted_ap(self) -> Callable[[np.ndarray], float]:
        """AP as a function of how often each image counts. With all counts 1 it equals `average()`."""
        by_class: dict[int, list[dict[str, Any]]] = {}
        for entry in self.matches():
            by_class.setdefault(entry["category_id"], []).append(entry)
        tables = []
        for entries in by_class.values():
            order = np.argsort([-score for entry in entries for score in entry["dtScores"]], kind="stable")
            images = np.array([entry["image_id"] - 1 for entry in entries for _ in entry["dtScores"]], int)[order]
            hit, ignored = (
                np.hstack([entry[key] for entry in entries])[:, order] > 0 for key in ("dtMatches", "dtIgnore")
            )
            objects = np.zeros(len(self.rows))
            objects[[entry["image_id"] - 1 for entry in entries]] = [
                np.sum(entry["gtIgnore"] == 0) for entry in entries
            ]
            tables.append((images, hit & ~ignored, ~ignored, objects))
        recall_thresholds = self.coco.params.recThrs

        def average(counts: np.ndarray) -> float:
            by_class_ap = []
            for images, hits, counted, objects in tables:
                if total := counts @ objects:
                    true_positives = np.cumsum(hits * counts[images], 1)
                    precision = true_positives / np.maximum(np.cumsum(counted * counts[images], 1), 1)
                    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
                    # 101-point interpolation: each detection's precision counts for the thresholds it reaches first.
                    reached = np.searchsorted(recall_thresholds, true_positives / total, "right")
                    by_class_ap.append(
                        np.sum(envelope * np.diff(reached, axis=1, prepend=0)) / len(hits) / len(recall_thresholds)
                    )
            return float(np.mean(by_class_ap)) if by_class_ap else 0.0

        return average
