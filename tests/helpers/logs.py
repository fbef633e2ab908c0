"""Small files in, and a fit's pairs out."""

from pathlib import Path


def file(content, name="log.csv"):
    """In text, " / " parts the lines."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(
        content if isinstance(content, bytes) else f"{content}\n".replace(" / ", "\n").encode()
    )
    return name


def pairs(fit):
    entries = fit.observed.tocoo()
    ids = zip(fit.users.ids[entries.row].astype(str), fit.items.ids[entries.col].astype(str), strict=True)
    return {f"{user} {item}": value for (user, item), value in zip(ids, entries.data.tolist(), strict=True)}
