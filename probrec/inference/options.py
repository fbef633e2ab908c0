"""The options of a fit, declared once for Python, the command line and the model file.

The command line's parser reads this module, so it imports nothing heavy.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from probrec.errors import check_choice, check_count, check_positive, check_share

if TYPE_CHECKING:
    import jax
    import optax
    from numpyro.optim import Adam

    from probrec.data.interactions import Interactions
    from probrec.files import FilePath
    from probrec.text.encoders import Encoder

    Guide = Callable[..., object]  # an autoguide, its class, or a function of the data
    Optimizer: TypeAlias = optax.GradientTransformation | Adam | str  # or any other of NumPyro's
    Devices = int | str | list[jax.Device]

DEFAULT_TOLERANCE = 3e-4


class Kept(Enum):
    """What a refit knows of an option."""

    VALUE = auto()  # the model file holds it
    NAME = auto()  # it is code, so the fit keeps it in memory and the file holds only its name
    IN_MEMORY = auto()  # it is about this machine
    NOT = auto()


class Flag(NamedTuple):
    """An option's form on the command line."""

    parse: Callable[[str], object] | None  # None for a switch
    metavar: str | None = None


class Option(NamedTuple):
    help: str
    kept: Kept
    flag: Flag | None
    is_engines: bool  # whether only the engines that name it take it


def _option(
    default: object, help: str, kept: Kept = Kept.VALUE, flag: Flag | None = None, is_engines: bool = False
) -> Any:
    return field(default=default, metadata={"option": Option(help, kept, flag, is_engines)})


def number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    method: str | None = _option(
        None,
        "The engine: cavi is hand-written coordinate ascent, svi fits any declared factorization, and nuts "
        "samples small ones. By default the model's first engine that takes the other options.",
        flag=Flag(str, "M"),
    )
    chains: int | None = _option(
        None,
        "Independent starts, whose scores are averaged. By default 8 for Poisson and topic models, fewer on "
        "large data, and 1 for the others.",
        flag=Flag(int, "N"),
        is_engines=True,
    )
    steps: int | None = _option(
        None,
        "Steps after the start or, for nuts, draws a chain. By default, until convergence.",
        flag=Flag(int, "N"),
        is_engines=True,
    )
    dropout: float = _option(
        0.0, "The share of the non-zeros that each step leaves out.", flag=Flag(float, "P"), is_engines=True
    )
    validation: Interactions | None = _option(
        None,
        "Held-out rows. Each chain then stops when its score on them does, and keeps its best.",
        Kept.NOT,
        Flag(str, "FILE"),
        is_engines=True,
    )
    tolerance: float = _option(
        DEFAULT_TOLERANCE, "A chain has converged once a step gains less than this share of the objective."
    )
    batch_size: int | None = _option(
        None,
        "The most users in a minibatch of SVI. A step is then one pass over all the batches.",
        flag=Flag(int, "N"),
        is_engines=True,
    )
    guide: Guide | None = _option(
        None, "For SVI: an autoguide, its class, or a function of the data.", Kept.NAME, is_engines=True
    )
    optimizer: Optimizer | None = _option(
        None,
        "An optax or NumPyro optimiser, for the sites that SVI gives gradient steps.",
        Kept.NAME,
        is_engines=True,
    )
    init: Mapping[str, object] | None = _option(
        None,
        "For SVI or NUTS: the first values of some sites or parameters, by name.",
        Kept.NOT,
        is_engines=True,
    )
    encoder: Encoder | None = _option(
        None,
        "For a text model, the same as its own setting: word vectors, or a BERT-type model.",
        Kept.NOT,
        Flag(str, "PATH_OR_NAME"),
    )
    bulk: float | None = _option(
        None,
        "The most that one pair's count may be, or inf for no cap. By default it follows from the data.",
        flag=Flag(float, "N"),
    )
    checkpoint: FilePath | None = _option(
        None,
        "A folder that keeps each chain's progress. The same fit again goes on from there.",
        Kept.NOT,
        Flag(str, "DIR"),
        is_engines=True,
    )
    devices: Devices | None = _option(
        None,
        "Share the users out among all of JAX's devices, a number of them or, in Python, a list.",
        Kept.IN_MEMORY,
        Flag(number_or_name, "N"),
    )
    stream: bool | None = _option(
        None,
        "Keep the data on the host. By default, if it would fill half of the devices' memory.",
        Kept.IN_MEMORY,
        Flag(None),
    )
    seed: int = _option(
        0, "On a CPU, the same seed, data and versions give the same fit.", flag=Flag(int, "N")
    )
    progress: bool | None = _option(
        None, "Show a bar on standard error. By default, if that is a terminal.", Kept.NOT
    )

    def __post_init__(self) -> None:
        for name in ("chains", "steps", "batch_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("seed", self.seed, least=0)
        check_share("dropout", self.dropout)
        check_positive("tolerance", self.tolerance)
        if self.bulk is not None and self.bulk != math.inf:
            check_positive("bulk", self.bulk)

    @property
    def shows_bar(self) -> bool:
        return shows_bar(self.progress)

    def for_engine(self) -> list[str]:
        """The names of the options that were given, of those that not every engine takes."""
        names = [name for name, option in OPTIONS.items() if option.is_engines]
        return [name for name in names if _is_given(getattr(self, name))]

    def kept(self, *ways: Kept) -> dict[str, object]:
        return {name: getattr(self, name) for name, option in OPTIONS.items() if option.kept in ways}


OPTIONS: dict[str, Option] = {part.name: part.metadata["option"] for part in fields(FitOptions)}


def _is_given(value: object) -> bool:
    return value is not None and not (isinstance(value, int | float) and value == 0)


def check_option_names(names: Iterable[str], *others: str) -> None:
    for name in names:
        check_choice("option", name, [*OPTIONS, *others])


def shows_bar(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress
