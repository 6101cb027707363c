"""Transforms as they are typed on the command line: as in Python, but read and not run."""

import ast
from collections.abc import Callable
from typing import Any

from torchvid import transforms

_MAKERS: dict[str, Callable[..., object]] = {
    name: kind
    for name, kind in vars(transforms).items()
    if isinstance(kind, type) and transforms.Transform in kind.__mro__[1:]
} | {"RandAugment.from_timm": transforms.RandAugment.from_timm}


def parse_chain(text: str) -> list[transforms.Transform]:
    """The transforms in ``text``, such as ``"RandAugment(4, 7), RandomErasing(0.25)"``."""
    try:
        chain = _value(ast.parse(text.strip(), mode="eval").body)
        return list(map(transforms.adopt, chain if isinstance(chain, list) else [chain]))
    except SyntaxError as error:
        raise ValueError(f"expected transforms with commas between them, but got {text!r}: {error.msg}") from None
    except TypeError as error:
        raise ValueError(str(error)) from None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Call):
        if (name := ast.unparse(node.func)) not in _MAKERS:
            raise ValueError(f"{name} is not one of the transforms: {', '.join(sorted(_MAKERS))}")
        return _MAKERS[name](*map(_value, node.args), **{str(each.arg): _value(each.value) for each in node.keywords})
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(
            f"{ast.unparse(node)} is not a plain number, a string in quotes or a call such as RandomGrayscale()"
        ) from None
