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
    "probrec.testing",
]


def build(folder):
    import probrec

    for name in probrec.__all__:  # they load on first use, and pdoc looks only at what is loaded
        setattr(probrec, name, getattr(probrec, name))
    probrec.__all__ = [name for name in probrec.__all__ if not isinstance(getattr(probrec, name), type(sys))]
    modules = {name: pdoc.doc.Module.from_name(name) for name in PAGES}
    fit = modules["probrec"].members["Fit"]
    fit.own_members = list(fit.members.values())  # its methods come from several private classes
    pdoc.render.configure(docformat="google", show_source=False)
    Path(folder).mkdir(exist_ok=True)
    for name, module in modules.items():
        path = Path(folder, *name.split(".")).with_suffix(".html")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(pdoc.render.html_module(module, modules), encoding="utf-8")


if __name__ == "__main__":
    build(sys.argv[1])
