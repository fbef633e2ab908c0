"""Refusing dense work that cannot fit, before it begins."""

import psutil

from probrec.errors import InputError


def check_memory(size: float, what: str, instead: str) -> None:
    free = psutil.virtual_memory().available
    if size > free:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {instead}"
        )
