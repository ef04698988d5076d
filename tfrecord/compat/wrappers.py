"""Whether the code between a data set and its DataLoader shares the work out among the workers.

Only that code can know, so its bytecode is read. It shares the work if the worker's id decides a condition,
or what is iterated. An id that only goes into a seed, a message or a record does not.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from inspect import iscode, isfunction
from traceback import walk_stack
from types import CodeType

_LIBRARIES = ("tfrecord.", "torch.")
_SEEDING = re.compile("seed|rng|random|^generator$", re.IGNORECASE)
_CHOICES = ("POP_JUMP", "GET_ITER", "GET_YIELD_FROM_ITER")
_ENDS = (*_CHOICES, "STORE", "RETURN_VALUE", "YIELD", "POP_TOP")  # each takes the value of an expression


def shares_work(outer: object) -> bool:
    """In a worker, whose DataLoader was given `outer`."""
    codes, init = _find_code(outer)
    derived = set[str]()  # the names whose values come from the id
    if init and init.co_argcount:
        derived.add(f"{init.co_name}.{init.co_varnames[0]}")
    if any("get_worker_info" in code.co_names for code in codes):
        derived.add("id")
    uses = [use for code in codes for use in _list_uses(code)]
    while more := {target for names, target in uses if names & derived} - derived:
        derived |= more
    return not derived.isdisjoint([*_CHOICES, "__iter__", "<lambda>"])


def _find_code(outer: object) -> tuple[list[CodeType], CodeType | None]:
    """The callers, the methods of `outer`, the functions that those name, and the `worker_init_fn`."""
    functions = [each for kind in type(outer).__mro__ for each in vars(kind).values()]
    scopes, init = [], None
    for frame, _ in walk_stack(None):
        if frame.f_code.co_name == "_worker_loop":  # above it, a forked worker has its parent's frames
            functions.append(init := frame.f_locals.get("init_fn"))
            break
        scopes.append((frame.f_code, frame.f_globals))
    scopes += [(each.__code__, each.__globals__) for each in functions if isfunction(each)]
    codes: list[CodeType] = []
    for code, names in scopes:  # which grows
        if code not in codes and not names.get("__name__", "").startswith(_LIBRARIES):
            codes.append(code)
            scopes += [(each, names) for each in code.co_consts if iscode(each)]
            named = map(names.get, code.co_names)
            scopes += [(each.__code__, each.__globals__) for each in named if isfunction(each)]
    return codes, getattr(init, "__code__", None)


def _list_uses(code: CodeType) -> Iterator[tuple[set[str], str]]:
    """The names in each expression, and where it goes: to a variable, a function's name, or a choice."""
    names, has_ended = set[str](), False
    for each in dis.get_instructions(code):
        action, own = each.opname, each.argval if isinstance(each.argval, tuple) else [each.argval]
        own = [f"{code.co_name}.{name}" if "FAST" in action else str(name) for name in own]
        if action.startswith("LOAD"):
            names, has_ended = set() if has_ended else names, False
            names.update(() if action in ("LOAD_CONST", "LOAD_CLOSURE") else own)
        elif end := next(filter(action.startswith, _ENDS), None):
            has_ended = True
            for target in own if end == "STORE" else [code.co_name if end == "RETURN_VALUE" else end]:
                if not any(_SEEDING.search(name.rpartition(".")[2]) for name in [*names, target]):
                    yield names, target
