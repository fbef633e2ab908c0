"""Showing a dataclass of options in the signature of a function that takes them as `**options`."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def takes_options(options: type, descriptions: Mapping[str, str]) -> Callable[[Function], Function]:
    """For `help`, notebooks and the reference. The function's docstring must end in its "Args:"."""

    def show(function: Function) -> Function:
        signature = inspect.signature(function)
        *own_parameters, _ = signature.parameters.values()
        parameters = [*own_parameters, *inspect.signature(options).parameters.values()]
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        entries = [
            textwrap.fill(f"{name}: {text}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, text in descriptions.items()
        ]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", *entries])
        return function

    return show
