"""Judges today's model against the champion, and against the earlier champions that it must not fall below."""

from dataclasses import dataclass, replace

from striate.components.core import version_files
from striate.components.core.artifact import Artifact, read_json
from striate.components.core.observer import Observer
from striate.components.data import lineage
from striate.components.data.dataset import Labels
from striate.components.evaluate import step as evaluate
from striate.components.gate import contract, labelled_images, limits, quality
from striate.components.gate.quality import Comparison
from striate.components.gate.verdict import Check, Verdict
from striate.components.gate.versions import Version, graph_digest
from striate.components.ingest.image_identity import read_copy_groups
from striate.components.tasks.scorer import Row, Scorer
from striate.configs.schema import Gate


@dataclass(frozen=True)
class Incumbents:
    """What the registry holds against a new model."""

    champion: Version | None
    earlier: list[Version]  # champions that the present one has not matched
    rolled_back: dict[str, int]  # versions, by the digest of their weights


def data_checks(champion: Version, data: Artifact, records: Artifact) -> list[Check]:
    """The part of the contract that the data alone can break. It needs no model, so `striate check` reports it too."""
    task = version_files.setup_of(champion.folder / version_files.WEIGHTS)["task"]
    if task != data.facts["task"]:
        return [Check("other_task", False, f"the champion does {task}, not {data.facts['task']}.")]
    images = labelled_images.of_data(data, records)
    checks = [contract.keeps_classes(champion.evaluation, data.facts["labels"]["classes"], images)]
    if known := champion.labelled_images(data):
        checks.append(contract.keeps_labels(known, images, read_copy_groups(data)))
    has_these_classes = champion.classes == data.facts["labels"]["classes"]  # all that 0.1.0 recorded
    if is_sample(data) and not champion.evaluation.get("is_sample", has_these_classes):
        checks.append(Check("other_data", False, "it learnt from the built-in sample, as data.path is not set."))
    return checks


def is_sample(data: Artifact) -> bool:
    return any(finding["kind"] == "sample" for finding in data.facts["findings"])


class Judge:
    def __init__(self, settings: Gate, done: dict[str, Artifact], observer: Observer) -> None:
        self.settings = settings
        self.done = done
        self.observer = observer
        self.labels = Labels(**done["ingest"].facts["labels"])
        self.copy_groups = read_copy_groups(done["ingest"])
        self.rows = {row["id"]: row for row in read_json(done["evaluate"].folder / version_files.RESULTS)}
        tested = lineage.readable(done["ingest"], done["preprocess"], "test")
        self.examples = [example for example in tested if example.id in self.rows]

    def verdict(self, incumbents: Incumbents) -> Verdict:
        evaluation = self.done["evaluate"].facts
        champion = incumbents.champion
        skill = limits.beats_baseline(evaluation)
        checks = [skill, *limits.within_limits(self.settings, evaluation, self.done["export"].facts["megabytes"])]
        is_champion = bool(champion and self._is_same_model(champion))
        if not is_champion and (number := incumbents.rolled_back.get(self.done["train"].facts["weights"])):
            checks.append(
                Check("rolled_back", False, f"these are the weights of version {number}, which was rolled back.")
            )
        if not champion:
            return Verdict(checks, None, f"there is no champion yet, and {skill.text}")
        verdict = self._against(champion, [] if is_champion else incumbents.earlier, is_champion)
        return replace(verdict, checks=checks + verdict.checks)

    def _is_same_model(self, version: Version) -> bool:
        return version_files.weights_digest(version.folder) == self.done["train"].facts["weights"] and (
            graph_digest(version.folder / version_files.MODEL)
            == graph_digest(self.done["export"].folder / version_files.MODEL)
        )

    def _against(self, champion: Version, earlier: list[Version], is_same_model: bool) -> Verdict:
        """Scores are compared only under an intact contract: a champion marked wrong by new labels is easy to beat."""
        checks = data_checks(champion, self.done["ingest"], self.done["preprocess"])
        if _all_pass(checks) and not (scorer := self._scorer(champion)):
            metrics = champion.evaluation["main_metric"], self.done["evaluate"].facts["main_metric"]
            checks.append(Check("other_task", False, "the champion is judged by {}, not {}.".format(*metrics)))
        if not (_all_pass(checks) and scorer):
            return Verdict(checks, champion.number, "", is_same_model)

        rows = self._results_of(champion, scorer)
        its_own_rows = champion.test_results(self.examples)
        comparison = self._comparison(champion, scorer, rows)
        if rows:
            checks.append(contract.keeps_meaning(scorer, its_own_rows, rows, comparison.labels, self.copy_groups))
        if is_same_model or not _all_pass(checks):
            return Verdict(checks, champion.number, "", is_same_model)

        checks.append(overall := quality.no_worse(self.settings, comparison))
        if overall.passed:
            checks.append(quality.every_class_tested(comparison, its_own_rows))
        if comparison.images:
            checks.append(quality.no_collapse(comparison, champion.number))
        if not _all_pass(checks):
            return Verdict(checks, champion.number, "")

        more_checks, unmatched = self._against_earlier(earlier)
        # An earlier champion with the same classes already holds the bar higher than this one would.
        if comparison.gain() < 0 and not any(version.classes == champion.classes for version in unmatched):
            unmatched.append(champion)
        numbers = [version.number for version in unmatched]
        return Verdict(checks + more_checks, champion.number, overall.text, earlier_champions=numbers)

    def _against_earlier(self, earlier: list[Version]) -> tuple[list[Check], list[Version]]:
        """The checks, and the versions that the model does not match."""
        checks = []
        unmatched = []
        for version in earlier:
            if not (set(version.classes) <= set(self.labels.classes) and (scorer := self._scorer(version))):
                continue
            comparison = self._comparison(version, scorer, self._results_of(version, scorer))
            if comparison.images:
                checks.append(quality.no_creep(self.settings, comparison, version.number))
                checks.append(
                    quality.no_collapse(comparison, version.number, quality.FALSE_ALARMS_EARLIER / len(earlier))
                )
                if comparison.gain() < 0:
                    unmatched.append(version)
        return checks, unmatched

    def _scorer(self, version: Version) -> Scorer | None:
        """For the version's own file, if that can be judged by today's main metric."""
        scorer = evaluate.open_scorer(version.folder / version_files.MODEL, threads=1)
        return scorer if scorer.adopt(self.done["evaluate"].facts["main_metric"]) else None

    def _results_of(self, version: Version, scorer: Scorer) -> list[Row]:
        """On those of today's test images that neither model has learnt from."""
        fair = version.lineage.unseen(self.examples, self.copy_groups)
        return evaluate.evaluate_all(scorer, fair, self.labels, self.observer)

    def _comparison(self, version: Version, scorer: Scorer, its_rows: list[Row]) -> Comparison:
        """Leaves out the classes that the version lacks, and the images that show only those."""
        new = set(self.labels.classes) - set(version.classes)
        shared = replace(self.labels, classes=[name for name in self.labels.classes if name not in new])
        its_rows = [row for row in its_rows if not (classes := scorer.classes_in(row)) or not classes <= new]
        return Comparison(scorer, shared, [self.rows[row["id"]] for row in its_rows], its_rows)


def _all_pass(checks: list[Check]) -> bool:
    return all(check.passed for check in checks)
