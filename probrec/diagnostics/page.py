"""Pieces of a self-contained HTML page. Each escapes the text that it is given."""

import base64
import io
from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd
from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d8dee6 }
h3 { font-size: 1em; margin: 0 }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem; text-align: right; border-bottom: 1px solid #eef1f5 }
tr > :first-child { text-align: left }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: .8rem }
.cards div { background: #f4f6f9; border-radius: 6px; padding: .6rem .8rem; overflow-wrap: anywhere }
ol { margin: .3rem 0 0; padding-left: 1.4rem; font-size: .9em }
"""
_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def document(title: str, parts: Iterable[str]) -> str:
    head = (
        f'<meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    )
    body = "\n".join(parts)
    return f'<!doctype html><html lang="en">{head}<h1>{escape(title)}</h1>{body}</html>\n'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def section(heading: str, lead: str) -> str:
    return f"<h2>{escape(heading)}</h2>{paragraph(lead)}"


def table(frame: pd.DataFrame) -> str:
    html = frame.to_html(index=False, border=0, float_format=_number, justify="unset")
    return f'<div class="table">{html}</div>'


def image(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'


def cards(lists: Mapping[str, Iterable[str]]) -> str:
    """A numbered list under each heading."""
    html = "".join(_card(heading, lines) for heading, lines in lists.items())
    return f'<div class="cards">{html}</div>'


def _card(heading: str, lines: Iterable[str]) -> str:
    entries = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<div><h3>{escape(heading)}</h3><ol>{entries}</ol></div>"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
