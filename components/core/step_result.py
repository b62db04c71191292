"""The base of what every step returns."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """Typed JSON. An alias is the key under which a field is stored, where that differs from its name."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)


class StepResult(StoredModel):
    """A step's metadata, stored in the artifact's manifest."""

    step: ClassVar[str]
