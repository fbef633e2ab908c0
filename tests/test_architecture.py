"""The rules of the package's structure that import-linter cannot state."""

import ast
import graphlib
import re

import grimp
from support import ROOT

import probrec as pr

SOURCES = sorted((ROOT / "probrec").rglob("*.py"))
OUTSIDE_MODELS = [path for path in SOURCES if path.relative_to(ROOT).parts[1] != "models"]


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("probrec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_only_the_models_know_their_classes():
    classes = {model.__name__ for model in pr.models.MODELS.values()} | {
        "ContextSplit",
        "Variant",
        "WithPriors",
    }
    tests_of_class = []
    for path in OUTSIDE_MODELS:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_call = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
            if (is_call or isinstance(node, ast.Compare)) and classes & set(
                re.findall(r"\w+", ast.unparse(node))
            ):
                tests_of_class.append(f"{path.name}:{node.lineno}")
    assert tests_of_class == []


def test_only_the_models_know_their_sites():
    """A name that is built from the model's own `Structure` is allowed."""
    by_name = re.compile(r"""(?<!tree\.)posterior(\[|\.get\()f?["']\w|["'] (not )?in (\w+\.)*posterior""")
    assert [path.name for path in OUTSIDE_MODELS if by_name.search(path.read_text("utf-8"))] == []


def test_any_is_rare():
    text = "".join(path.read_text("utf-8") for path in SOURCES)
    assert len(re.findall(r"\bAny\b", text)) <= text.count("\n") / 100
