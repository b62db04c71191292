"""This process's rank among the workers that TF_CONFIG lists."""

import json
import os
from dataclasses import dataclass
from typing import Self

from striate.configs.errors import InputError

EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    rank: int
    size: int

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @classmethod
    def from_environment(cls, strategy: str) -> Self | None:
        """None unless this is one of several workers."""
        text = os.environ.get("TF_CONFIG", "").strip()
        if strategy not in ("auto", "multi_worker") or (strategy == "auto" and text in ("", "{}")):
            return None
        try:
            described = json.loads(text)
            members = [
                (job, index) for job in ("chief", "worker") for index in range(len(described["cluster"].get(job, [])))
            ]
            rank = members.index((described["task"]["type"], int(described["task"]["index"])))
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(
                "TF_CONFIG does not name a cluster with this worker in it.", f"Set it like {EXAMPLE}"
            ) from None
        return cls(rank, len(members)) if len(members) > 1 else None
