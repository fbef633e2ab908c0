"""Built-in models by name: for the command line, experiment files and model files."""

from dataclasses import fields

from probrec.errors import InputError, check_choice
from probrec.models.base import Model
from probrec.models.context.split import ContextSplit, without_split
from probrec.models.declared.variants import ModelLike
from probrec.models.ensembles.auto import Auto
from probrec.models.zoo import ZOO
from probrec.serving.training import Settings, Training

MODELS: dict[str, type[Model]] = ZOO | {Auto.name: Auto}

_SPLIT_SETTINGS = {"split": "by", "blend": "blend"}  # and their names in `ContextSplit`


class WrongModelError(InputError):
    """The model given to `load` is not the one that the file holds."""


def make_model(name: str, settings: Settings) -> Model:
    """Besides the model's own settings, "split" and "blend" wrap it in a `ContextSplit`."""
    check_choice("model", name, MODELS)
    own_names = [setting.name for setting in fields(MODELS[name])]
    for setting in settings:
        check_choice(f"{name} setting", setting, [*own_names, *_SPLIT_SETTINGS])
    own = {setting: value for setting, value in settings.items() if setting in own_names}
    of_split = {_SPLIT_SETTINGS[setting]: value for setting, value in settings.items() if setting not in own}
    model = MODELS[name](**own)
    return ContextSplit(model, **of_split) if of_split else model


def subclass_name(given: ModelLike) -> str | None:
    """The class of a model that has a built-in one's name, but is not that one. Its file needs its code."""
    model = without_split(given)
    is_as_named = MODELS.get(model.name, type(model)) is type(model)
    return None if is_as_named else type(model).__name__


def restore_model(training: Training, given: ModelLike | None, records_subclass: bool = True) -> Model | None:
    """The fitted model with its resolved settings, or None if that takes code that was not given."""
    built_in = MODELS.get(training.model)
    if given is None:
        if built_in is None or training.subclass:
            return None
        return built_in.restore(training.settings, None)
    model = without_split(given)
    if built_in is not None:
        is_subclass = type(model) is not built_in
        is_other_class = records_subclass and is_subclass != bool(training.subclass)
        is_right = isinstance(model, built_in) and not is_other_class
    else:
        is_right = model.name == training.model
    if not is_right:
        held = training.subclass or (training.model if built_in is None else built_in.__name__)
        raise WrongModelError(f"This file holds a {held}, and model= is a {type(model).__name__}.")
    return type(model).restore(training.settings, model)


PUBLIC: dict[str, object] = {
    **{model.__name__: model for model in (*MODELS.values(), ContextSplit, Model)},
    "MODELS": MODELS,
    "make_model": make_model,
}
