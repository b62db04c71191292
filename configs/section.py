"""What every section of the schema is built from."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Share = Annotated[float, Field(ge=0, lt=1)]
Strength = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
# For a Literal of numbers, which pydantic does not read from text.
Digits = BeforeValidator(lambda value: int(value) if isinstance(value, str) and value.isdecimal() else value)
Place = Annotated[Annotated[str, Field(pattern=r"^\w+://")] | Path, Field(union_mode="left_to_right")]


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """A documented field. Cache keys leave `meaning` out, so rewording it causes no retraining."""
    return Field(default, description=meaning, **limits)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
