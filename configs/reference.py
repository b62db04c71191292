"""Rewrites the tables of docs/config.md from the schema: `python -m striate.configs.reference`."""

import itertools
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from striate.configs.schema import fields
from striate.configs.tasks import tasks_reading

MARK = "<!-- Generated from configs/schema.py. -->\n"


def tables() -> str:
    lines = [MARK]
    for section, keys in itertools.groupby(fields().items(), lambda item: item[0].rpartition(".")[0]):
        lines += [f"### {section or 'Top level'}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in keys:
            kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
            choices = get_args(kinds[0]) if kinds else ()
            meaning = field.description + (
                f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            )
            meaning += f" For {' and '.join(tasks_reading(key))} only." if tasks_reading(key) else ""
            default = "" if field.default is None else "`" + json.dumps(field.default, default=str).strip('"') + "`"
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs" / "config.md"
    page.write_text(page.read_text().partition(MARK)[0] + tables())
