"""Rewrites NVRTC's PTX as C++ for the runner, so that the tests also run what the real compiler made.

Each instruction becomes one statement. Its operands are widened to 64 bits as its type says, and the width
of the target register cuts the result. runner/ptx.h has what takes more than an expression. An instruction
that is not listed here is an error; NVIDIA's "Parallel Thread Execution ISA" defines them all.
"""

import re

TYPES = {"pred": "bool"} | {
    f"{kind}{bits}": f"{'int' if kind == 's' else 'uint'}{bits}_t"
    for kind in "bus"
    for bits in (8, 16, 32, 64)
}
SPECIAL_REGISTERS = {"%tid.x": "lanes::thread_index().x", "%ctaid.x": "lanes::block_index().x"}

# By an instruction's name without its type. {0} is the first source, and {raw[0]} is that one unconverted.
EXPRESSIONS = {
    "mov": "{0}",
    "cvta.to.global": "{0}",
    **{f"cvt.{name}": f"({declared}){{0}}" for name, declared in TYPES.items()},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "mul.lo": "{0} * {1}",
    "mul.wide": "{0} * {1}",
    "mad.lo": "{0} * {1} + {2}",
    "div": "({1} ? {0} / {1} : -1)",  # a GPU does not trap on zero
    "rem": "({1} ? {0} % {1} : -1)",
    "min": "({0} < {1} ? {0} : {1})",
    "max": "({0} > {1} ? {0} : {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "{0} ^ ({type})-1",
    "shl": "shift_left({0}, {raw[1]})",
    "shr": "shift_right({0}, {raw[1]})",
    "shf.l.wrap": "({1} << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "({1} << 32 | {0}) >> ({2} & 31)",
    "bfi": "insert_bits({0}, {1}, {raw[2]}, {raw[3]})",
    "clz": "count_leading_zeros({0}, sizeof({type}))",
    "popc": "__builtin_popcountll({0})",
    "selp": "({raw[2]} ? {0} : {1})",
    "setp.eq": "{0} == {1}",
    "setp.ne": "{0} != {1}",
    "setp.lt": "{0} < {1}",
    "setp.le": "{0} <= {1}",
    "setp.gt": "{0} > {1}",
    "setp.ge": "{0} >= {1}",
    "vote.sync.any": "lanes::ballot({site}, {raw[1]}, {0}) != 0",
    "vote.sync.ballot": "lanes::ballot({site}, {raw[1]}, {0})",
    "shfl.sync.bfly": "exchange({site}, {0}, {1}, {2}, {3})",
    "atom.global.min": "atomic_min<{type}>({site}, {raw[0]}, {1})",
}

FUNCTION = re.compile(
    r"^(?:\.visible \.entry|\.func\s+\((?P<result>[^)]*)\)) (?P<name>\w+)\s*\((?P<parameters>[^)]*)\)[^{;]*"
    r"^\{(?P<body>.*?)^\}",
    re.MULTILINE | re.DOTALL,
)
TABLE = re.compile(r"^\.global \.align (\d+) \.b8 (\w+\[\d+\] = \{.*?\});", re.MULTILINE)
STATEMENT = re.compile(r"[{}]|\$\w+:|[^\s{}][^;]*;")
OPERAND = re.compile(r"\[.*?\]|[^\s,{}()]+")


def translate(ptx):
    """The C++, with the kernels in the namespace `tfr` as their source has them."""
    ptx = re.sub(r"//.*", "", ptx)
    tables = [f"alignas({alignment}) const uint8_t {table};" for alignment, table in TABLE.findall(ptx)]
    headings, bodies = zip(*map(_translate_function, FUNCTION.finditer(ptx)), strict=True)
    (block_size,) = set(re.findall(r"\.maxntid (\d+)", ptx))
    lines = ['#include "ptx.h"', "namespace tfr {", f"constexpr unsigned kBlockSize = {block_size};", *tables]
    lines += [f"{heading};" for heading in headings]
    lines += [f"{heading} {{\n{body}\n}}" for heading, body in zip(headings, bodies, strict=True)]
    return "\n".join([*lines, "}\n"])


def _translate_function(function):
    parameters = ", ".join(f"u64 {each.split()[-1]}" for each in function["parameters"].split(","))
    result = function["result"] and function["result"].split()[-1]
    lines = [f"u64 {result};"] if result else []
    for statement in STATEMENT.finditer(function["body"]):
        # The runner tells meetings apart by their "line", for which any number of their own will do.
        lines.append(_translate_statement(statement[0], f'{{"PTX offset", {statement.start()}}}', result))
    return f"{'u64' if result else 'void'} {function['name']}({parameters})", "\n".join(lines)


def _translate_statement(text, site, result):
    if not text.endswith(";"):  # a label or a brace
        return text.lstrip("$") + ";"
    negation, guard, name, rest = re.fullmatch(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*);", text, re.DOTALL).groups()
    if name.startswith("."):
        return _declare(name, *rest.split())
    operands = list(map(_translate_operand, OPERAND.findall(rest)))
    if name in ("bra", "bra.uni"):
        code = f"goto {rest.lstrip('$')};"
    elif name == "ret":
        code = f"return {result or ''};"
    elif name == "call.uni":
        code = f"{operands[0]} = {operands[1]}({', '.join(operands[2:])});"
    elif name == "bar.sync":
        code = f"lanes::meet_block({site});"
    elif name.startswith(("ld.", "st.")):
        code = _translate_access(name, operands, site)
    else:
        code = _translate_operation(name, operands, site)
    return f"if ({negation}{_translate_operand(guard)}) {{ {code} }}" if guard else code


def _declare(space, *words):
    if space == ".pragma":
        return ""
    if words[0] == ".align":
        _, alignment, _, array = words
        name, size = array.rstrip("]").split("[")
        if space == ".shared":
            return f"static const u64 {name} = reserve_shared({size}, {alignment});"
        return f"alignas({alignment}) uint8_t {name}[{size}];"
    kind, name = words
    stem, _, count = name.rstrip(">").replace("%", "_").partition("<")
    names = [f"{stem}{number}" for number in range(int(count))] if count else [stem]
    return f"{TYPES[kind[1:]]} {', '.join(names)};"


def _translate_operand(text):
    if text in SPECIAL_REGISTERS:
        return SPECIAL_REGISTERS[text]
    if re.fullmatch(r"-?\d\w*", text):
        return f"{int(text.rstrip('U'), 0) % 2**64}ull"
    # The predicate after a bar tells whether a shuffle's lane exists, which it always does in a whole warp.
    return text.strip("[]").partition("|")[0].replace("%", "_")


def _translate_access(name, operands, site):
    """A vector must be aligned as a whole."""
    operation, *modifiers, kind = name.split(".")
    declared, is_load = TYPES[kind], operation == "ld"
    address, registers = (operands[-1], operands[:-1]) if is_load else (operands[0], operands[1:])
    if "param" in modifiers:
        source, target = (address.removesuffix("+0"), *registers)[:: 1 if is_load else -1]
        return f"{target} = ({declared}){source};"
    address = f"in_shared({site}, {address})" if "shared" in modifiers else f"(u64){address}"
    moves = [
        f"{each} = load(at + {number});" if is_load else f"store(at + {number}, {each});"
        for number, each in enumerate(registers)
    ]
    return f"{{ auto* at = aligned<{declared}>({site}, {address}, {len(registers)}); {' '.join(moves)} }}"


def _translate_operation(name, operands, site):
    operation, _, kind = name.rpartition(".")
    if operation not in EXPRESSIONS or kind not in TYPES:
        raise NotImplementedError(f"NVRTC now makes the instruction {name}; add it to {__file__}")
    target, *raw = operands
    wide = "i64" if kind.startswith("s") else "u64"
    sources = [f"({wide})({TYPES[kind]})(u64){each}" for each in raw]
    return f"{target} = {EXPRESSIONS[operation].format(*sources, raw=raw, type=TYPES[kind], site=site)};"
