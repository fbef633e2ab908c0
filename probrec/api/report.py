"""`report`: a page about a fit."""

from collections.abc import Iterator

from probrec.api.evaluate import evaluate
from probrec.api.fit import Fit
from probrec.data.interactions import Interactions
from probrec.diagnostics import page, sections
from probrec.diagnostics.diagnosis import Diagnosis
from probrec.evaluation.metrics import RANKING
from probrec.files import FilePath, check_destination, replacing

_LIST_LENGTH = 6


def report(fit: Fit, path: FilePath, test: Interactions | None = None) -> None:
    """Write one self-contained HTML page. Held-out rows add scores and calibration."""
    check_destination(path)
    html = page.document("probrec report", _sections(fit, test))
    with replacing(path) as stream:
        stream.write(html.encode(errors="replace"))


def _sections(fit: Fit, test: Interactions | None) -> Iterator[str]:
    fitted = fit.fitted
    yield from sections.overview(fitted)
    if test is not None:
        yield from sections.held_out_scores(evaluate(fit, test, metrics=[*RANKING, "coverage"]))
    if fit.structure is not None:
        yield from sections.posterior(Diagnosis(fitted, fit.model), fit.top_items(_LIST_LENGTH), test)
    lists = fit.recommend(sections.sample_users(fitted), _LIST_LENGTH)
    yield from sections.sample_lists(fitted, lists)
