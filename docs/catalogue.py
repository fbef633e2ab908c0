"""Writes the table of engines and abilities in models/README.md, from the models themselves."""

import re
from pathlib import Path

from probrec.models.registry import MODELS
from probrec.serving.abilities import ABILITIES, abilities_of

PAGE = Path(__file__).parents[1] / "models" / "README.md"


def table():
    header = ["Model", "Methods", *(ability.name.capitalize() for ability in ABILITIES)]
    rows = [header, ["---"] * len(header)]
    for name, model in MODELS.items():
        held = abilities_of(model.result_kind, model)
        marks = ["yes" if ability.name in held else "" for ability in ABILITIES]
        rows.append([f"`{name}`", ", ".join(model().engines), *marks])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page():
    return re.sub(r"\| Model \| Methods \|.*\n(\|.*\n)*", table(), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
