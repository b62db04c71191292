"""`data.rename`: classes that are renamed, merged or ignored."""

import re
import unicodedata
from collections.abc import Iterable

from striate.components.core.files import some
from striate.configs.errors import InputError
from striate.configs.loader import suggestion

IGNORE = "ignore"
COLOUR = re.compile(r"#[0-9a-f]{6}", re.IGNORECASE)


class Renaming:
    """All names change at once, so two may be swapped."""

    def __init__(self, rename: dict[str, str | None]) -> None:
        self.names = {_plain(old): None if new in (None, IGNORE) else _plain(str(new)) for old, new in rename.items()}

    def __call__(self, name: str) -> str | None:
        """None for an ignored class. Names are NFC-normalised, since macOS decomposes accents."""
        return self.names.get(_plain(name), unicodedata.normalize("NFC", name))

    def require_known(self, names: Iterable[str | None]) -> None:
        """Rejects unknown class names, so that a typo does not silently skip a merge."""
        known = {_plain(name) for name in set(names) if name} if self.names else set()
        for name in sorted(self.names.keys() - known):
            raise InputError(
                f"data.rename names {name!r}, which the data does not have.",
                f"{suggestion(name, known)}It has {some(sorted(known), 10)}.",
            )


def _plain(name: str) -> str:
    return name.lower() if COLOUR.fullmatch(name) else unicodedata.normalize("NFC", name.strip())
