"""The commands that ask a saved model something."""

from argparse import Namespace

import pandas as pd

from probrec.api import evaluate as evaluation
from probrec.api.fit import Fit
from probrec.api.later_rows import context_columns
from probrec.api.loading import load
from probrec.cli.arguments import Source, check_outputs, emit, pick, read_rows, remark
from probrec.data.io.later_tables import read_items
from probrec.data.io.writing import check_format
from probrec.errors import InputError


def recommend(arguments: Namespace) -> None:
    fit = _load(arguments, arguments.candidates, arguments.exclude, arguments.history)
    users = _own_users(fit, arguments)
    options = pick(arguments, "include_seen", "hide", "titles", "interval", "rank_by", "seed", "devices")
    options["context"] = _situation(fit, arguments.context)
    if arguments.history:
        options["history"] = read_rows(arguments.history, Namespace(encoding=arguments.encoding), fit)
    for name, path in pick(arguments, "candidates", "exclude").items():
        if path is not None:
            options[name] = read_items(path, fit.training.reading, arguments.encoding)
    emit(fit.recommend_in_chunks(users, arguments.n, **options), arguments)


def predict(arguments: Namespace) -> None:
    fit = _load(arguments, arguments.pairs)
    options = pick(arguments, "interval", "skip_unknown", "user", "item", "encoding")
    options["context"] = _situation(fit, arguments.context)
    emit([fit.predict(arguments.pairs, **options)], arguments)


def similar(arguments: Namespace) -> None:
    fit = _load(arguments)
    emit([fit.similar_items(fit.items.cast(arguments.items), arguments.n)], arguments)


def explain(arguments: Namespace) -> None:
    fit = _load(arguments)
    (user,) = fit.users.cast(arguments.user)
    (item,) = fit.items.cast(arguments.item)
    explanation = fit.explain(user, item)
    by_factors = arguments.by == "factors" or (arguments.by is None and explanation.items is None)
    parts = explanation.factors if by_factors else explanation.items
    if parts is None:
        raise InputError(f"The score of {fit.training.model} is no sum over {arguments.by}.")
    remark(f"The score is {explanation.score:.6g}.")
    emit([parts], arguments)


def vectors(arguments: Namespace) -> None:
    users, items = _load(arguments).vectors()
    chosen = items if arguments.side == "items" else users
    emit([chosen.reset_index()], arguments)


def factors(arguments: Namespace) -> None:
    fit = _load(arguments)
    top = fit.top_words(arguments.n) if arguments.words else fit.top_items(arguments.n)
    emit([top], arguments)


def check(arguments: Namespace) -> None:
    emit([_load(arguments).check().reset_index()], arguments)


def report(arguments: Namespace) -> None:
    from probrec.api import report as reporting  # it imports JAX and matplotlib

    check_outputs([arguments.output], [arguments.file, arguments.test])
    fit = load(arguments.file)
    test = None if arguments.test is None else read_rows(arguments.test, arguments, fit)
    reporting.report(fit, arguments.output, test)
    remark(f"Wrote {arguments.output}.")


def evaluate(arguments: Namespace) -> None:
    fit = _load(arguments, arguments.test)
    test = read_rows(arguments.test, arguments, fit, context=arguments.context or context_columns(fit.fitted))
    scores = evaluation.evaluate(
        fit, test, **pick(arguments, "k", "metrics", "include_seen", "hide", "by_group")
    )
    values = pd.Series([round(score, 6) for score in scores.values()], dtype=object)  # counts stay whole
    emit([pd.DataFrame({"metric": list(scores), "value": values})], arguments)


def _load(arguments: Namespace, *other_inputs: Source | None) -> Fit:
    """For a command whose output is a table."""
    check_outputs([arguments.output], [arguments.file, *other_inputs])
    if arguments.output:
        check_format(arguments.output)
    return load(arguments.file)


def _own_users(fit: Fit, arguments: Namespace) -> pd.Index | None:
    """Those who were asked for or, of several processes, this one's share of them. None is everyone."""
    users = fit.users.cast(arguments.users) if arguments.users else None
    if arguments.processes == 1 and arguments.process_id == 0:
        return users
    if not 0 <= arguments.process_id < arguments.processes:
        raise InputError("--process-id runs from 0 to one below --processes.")
    everyone = fit.users.ids if users is None else users
    return everyone[arguments.process_id :: arguments.processes]


def _situation(fit: Fit, assignments: list[str] | None) -> dict[str, str] | None:
    if assignments is None:
        return None
    if not all("=" in assignment for assignment in assignments):
        raise InputError("Give the situation as --context NAME=VALUE, such as Time=Weekend.")
    context = dict(assignment.split("=", 1) for assignment in assignments)
    is_split = fit.fitted.context is not None and fit.fitted.context.split is not None
    if is_split and fit.fitted.in_context(context).scorer is fit.scorer:
        remark("The training rows lack this situation, so the model without context answers.")
    return context
