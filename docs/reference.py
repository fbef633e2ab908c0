"""Build the API reference from the docstrings: python docs/reference.py FOLDER."""

import sys
from pathlib import Path

import pdoc.doc
import pdoc.render

PAGES = [
    "probrec",
    "probrec.models",
    "probrec.datasets",
    "probrec.distributed",
    "probrec.evaluation.metrics",
    "probrec.extend",
    "probrec.testing",
]


def build(folder):
    import probrec

    # The names load on first use, and pdoc looks only at what is loaded.
    for package in (probrec, probrec.models):
        vars(package).update({name: getattr(package, name) for name in [*package.__all__, "__all__"]})
    probrec.__all__ = [name for name in probrec.__all__ if not isinstance(getattr(probrec, name), type(sys))]
    modules = {name: pdoc.doc.Module.from_name(name) for name in PAGES}
    pdoc.render.configure(docformat="google", show_source=False)
    Path(folder).mkdir(exist_ok=True)
    for name, module in modules.items():
        path = Path(folder, *name.split(".")).with_suffix(".html")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(pdoc.render.html_module(module, modules), encoding="utf-8")


if __name__ == "__main__":
    build(sys.argv[1])
