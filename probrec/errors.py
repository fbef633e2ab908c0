"""The errors that probrec raises on purpose, and the checks of plain settings."""

import math
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import TypeGuard


class InputError(ValueError):
    """Data, an id, a setting or a model file is not usable. The message names the cause."""


class NumericalError(FloatingPointError):
    """A fit reached NaN or infinity."""


class UnusedWarning(UserWarning):
    """Something that was passed has no effect, or was left out."""


def note_unused(message: str) -> None:
    warnings.warn(message, UnusedWarning, stacklevel=3)


def optional(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'This needs {module}. In a clone of probrec: pip install ".[{extra}]"') from None


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value in choices:
        return
    close = get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")


def check_number(name: str, value: object) -> None:
    if not _is_number(value) or not math.isfinite(value):
        raise InputError(f"{name} must be a number, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not _is_number(value) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def check_non_negative(name: str, value: object) -> None:
    if not _is_number(value) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}.")


def check_share(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


def _is_number(value: object) -> TypeGuard[Real]:
    """Python takes True for 1, but as a setting it is a mistake."""
    return isinstance(value, Real) and not isinstance(value, bool)
