"""Checks a new model against the champion, and against earlier champions that it must not fall below."""

from dataclasses import dataclass, replace

from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.core.observer import Observer
from striate.components.data import lineage
from striate.components.evaluate import measure
from striate.components.evaluate.result import RunArtifacts
from striate.components.gate import contract, labelled_images, limits, quality
from striate.components.gate.quality import Comparison
from striate.components.gate.verdict import Check, Verdict
from striate.components.gate.versions import Version, graph_digest
from striate.components.ingest.image_identity import read_copy_groups
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.evaluator import Evaluator, Row, open_evaluator
from striate.configs.schema import Gate


@dataclass(frozen=True)
class Incumbents:
    """The registered versions that a new model is checked against."""

    champion: Version | None
    earlier: list[Version]  # earlier champions that scored higher than the current one
    rolled_back: dict[str, int]  # versions, by the digest of their weights


def data_checks(champion: Version, data: IngestArtifact, records: PreprocessArtifact) -> list[Check]:
    """The contract checks that need only the data and no model, so `striate check` reports them too."""
    task = version_files.setup_of(champion.folder / version_files.WEIGHTS)["task"]
    if task != data.result.task:
        return [Check("other_task", False, f"the champion does {task}, not {data.result.task}.")]
    images = labelled_images.of_data(data, records)
    checks = [contract.keeps_classes(champion.evaluation, data.result.labels.classes, images)]
    if known := champion.labelled_images(data):
        checks.append(contract.keeps_labels(known, images, read_copy_groups(data)))
    champion_is_sample = champion.evaluation.is_sample
    if champion_is_sample is None:  # release 0.1.0 did not record it
        champion_is_sample = champion.classes == data.result.labels.classes
    if data.result.is_sample and not champion_is_sample:
        checks.append(Check("other_data", False, "it learnt from the built-in sample, as data.path is not set."))
    return checks


class Judge:
    def __init__(self, settings: Gate, run: RunArtifacts, observer: Observer) -> None:
        self.settings = settings
        self.run = run
        self.observer = observer
        self.labels = run.data.result.labels
        self.copy_groups = read_copy_groups(run.data)
        self.rows = {row["id"]: row for row in read_json(run.evaluated.folder / version_files.RESULTS)}
        tested = lineage.readable(run.data, run.records, "test")
        self.examples = [example for example in tested if example.id in self.rows]

    def verdict(self, incumbents: Incumbents) -> Verdict:
        evaluation = self.run.evaluated.result
        champion = incumbents.champion
        skill = limits.beats_baseline(evaluation)
        checks = [skill, *limits.within_limits(self.settings, evaluation, self.run.exported.result.megabytes)]
        is_champion = bool(champion and self._is_same_model(champion))
        if not is_champion and (number := incumbents.rolled_back.get(self.run.trained.result.weights)):
            checks.append(
                Check("rolled_back", False, f"these are the weights of version {number}, which was rolled back.")
            )
        if not champion:
            return Verdict(checks, None, f"there is no champion yet, and {skill.text}")
        verdict = self._against(champion, [] if is_champion else incumbents.earlier, is_champion)
        return replace(verdict, checks=checks + verdict.checks)

    def _is_same_model(self, version: Version) -> bool:
        return version_files.weights_digest(version.folder) == self.run.trained.result.weights and (
            graph_digest(version.folder / version_files.MODEL)
            == graph_digest(self.run.exported.folder / version_files.MODEL)
        )

    def _against(self, champion: Version, earlier: list[Version], is_same_model: bool) -> Verdict:
        """Scores are compared only if the contract holds, since changed labels would make the champion easy to beat."""
        checks = data_checks(champion, self.run.data, self.run.records)
        if _all_pass(checks) and not (evaluator := self._evaluator(champion)):
            metrics = champion.evaluation.main_metric, self.run.evaluated.result.main_metric
            checks.append(Check("other_task", False, "the champion is judged by {}, not {}.".format(*metrics)))
        if not (_all_pass(checks) and evaluator):
            return Verdict(checks, champion.number, "", is_same_model)

        rows = self._results_of(champion, evaluator)
        stored_rows = champion.test_results(self.examples)
        comparison = self._comparison(champion, evaluator, rows)
        if rows:
            checks.append(contract.keeps_meaning(evaluator, stored_rows, rows, comparison.labels, self.copy_groups))
        if is_same_model or not _all_pass(checks):
            return Verdict(checks, champion.number, "", is_same_model)

        checks.append(overall := quality.no_worse(self.settings, comparison))
        if overall.passed:
            checks.append(quality.every_class_tested(comparison, stored_rows))
        if comparison.images:
            checks.append(quality.no_collapse(comparison, champion.number))
        if not _all_pass(checks):
            return Verdict(checks, champion.number, "")

        more_checks, unmatched = self._against_earlier(earlier)
        # An earlier champion with the same classes already sets a higher bar than this one would.
        if comparison.improvement() < 0 and not any(version.classes == champion.classes for version in unmatched):
            unmatched.append(champion)
        numbers = [version.number for version in unmatched]
        return Verdict(checks + more_checks, champion.number, overall.text, earlier_champions=numbers)

    def _against_earlier(self, earlier: list[Version]) -> tuple[list[Check], list[Version]]:
        """The checks, and the versions that still score higher than the model."""
        checks = []
        unmatched = []
        for version in earlier:
            if not (set(version.classes) <= set(self.labels.classes) and (evaluator := self._evaluator(version))):
                continue
            comparison = self._comparison(version, evaluator, self._results_of(version, evaluator))
            if comparison.images:
                checks.append(quality.no_creep(self.settings, comparison, version.number))
                checks.append(
                    quality.no_collapse(comparison, version.number, quality.FALSE_ALARMS_EARLIER / len(earlier))
                )
                if comparison.improvement() < 0:
                    unmatched.append(version)
        return checks, unmatched

    def _evaluator(self, version: Version) -> Evaluator | None:
        """An evaluator for the version's ONNX file, or None if it does not support the current main metric."""
        evaluator = open_evaluator(version.folder / version_files.MODEL, threads=1)
        return evaluator if evaluator.use_metric(self.run.evaluated.result.main_metric) else None

    def _results_of(self, version: Version, evaluator: Evaluator) -> list[Row]:
        """The version's results on the current test images that neither model was trained on."""
        unseen = version.lineage.unseen(self.examples, self.copy_groups)
        return measure.evaluate_all(evaluator, unseen, self.labels, self.observer)

    def _comparison(self, version: Version, evaluator: Evaluator, its_rows: list[Row]) -> Comparison:
        """Leaves out the classes that the version lacks, and the images that show only those."""
        new = set(self.labels.classes) - set(version.classes)
        shared = replace(self.labels, classes=[name for name in self.labels.classes if name not in new])
        its_rows = [row for row in its_rows if not (classes := evaluator.classes_in(row)) or not classes <= new]
        return Comparison(evaluator, shared, [self.rows[row["id"]] for row in its_rows], its_rows)


def _all_pass(checks: list[Check]) -> bool:
    return all(check.passed for check in checks)
