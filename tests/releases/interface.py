"""Lists what the installed package offers: its public names, their signatures, and the commands' flags."""

import argparse
import dataclasses
import inspect
from importlib import import_module

PUBLIC_MODULES = ("tfrecord", "tfrecord.dali", "tfrecord.tfds", "tfrecord.torch")
SPECIAL_METHODS = ("__len__", "__iter__", "__getitem__", "__enter__", "__exit__")


def interface(modules=PUBLIC_MODULES):
    names = {}
    for module in map(import_module, modules):
        for name in module.__all__:
            names |= _describe(f"{module.__name__}.{name}", getattr(module, name))
    return {"names": names, "commands": _commands()}


def _describe(name, value):
    described = {name: _parameters(value)}
    if inspect.isclass(value):
        members = {each for owner in value.__mro__ if _is_ours(owner) for each in vars(owner)}
        if dataclasses.is_dataclass(value):
            members |= {field.name for field in dataclasses.fields(value)}
        for member in sorted(members):
            if not member.startswith("_") or member in SPECIAL_METHODS:
                described[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return described


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "tfrecord"


def _parameters(value):
    """None for an attribute or a constant."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        f"{each.kind.name.lower()} {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        for each in parameters
    ]


def _commands():
    from tfrecord.cli.arguments import parser

    (commands,) = (each for each in parser()._actions if isinstance(each, argparse._SubParsersAction))
    return {
        command: {
            flag: f"nargs={action.nargs} default={action.default} choices={action.choices}"
            for action in sub._actions
            for flag in action.option_strings or [action.metavar]
        }
        for command, sub in commands.choices.items()
    }
