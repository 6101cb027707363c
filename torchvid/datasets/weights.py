"""Weights that give each group of rows its share of an epoch."""

import math
import reprlib
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.datasets.columns import grouped


def weights_of(
    values: NDArray[Any], shares: Mapping[Any, float] | None, aliases: Mapping[Hashable, Hashable]
) -> NDArray[np.float64]:
    """Rows with equal ``values`` divide that value's share evenly. ``shares`` may name values by ``aliases``."""
    if not len(values):
        raise ValueError("there are no rows to weigh")
    distinct, groups = _groups_of(values)
    parts = np.ones(len(distinct)) if shares is None else _shares_of(distinct, shares, aliases)
    return np.asarray((parts / parts.sum() / np.bincount(groups))[groups])


def _groups_of(values: NDArray[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """The distinct values, and each row's position among them."""
    if values.dtype != object:
        distinct = np.unique(values)
        return list(map(_group_of, distinct.tolist())), distinct.searchsorted(values)
    try:
        found, groups = grouped(values)
        merged, numbers = grouped(list(map(_group_of, found)))
    except TypeError as error:
        raise TypeError(f"weights need one value for each row, such as a number or a name ({error})") from None
    return merged, numbers[groups]


def _group_of(value: Any) -> Hashable:
    """A dict would take each NaN, and each tensor, for a value of its own. NaN counts as None."""
    if isinstance(value, torch.Tensor):
        if value.numel() != 1:
            raise TypeError(f"got a tensor of shape {list(value.shape)}")
        value = value.item()
    return None if isinstance(value, float | np.floating) and math.isnan(value) else value


def _shares_of(
    distinct: list[Any], shares: Mapping[Any, float], aliases: Mapping[Hashable, Hashable]
) -> NDArray[np.float64]:
    if not isinstance(shares, Mapping):
        raise TypeError(f"shares must be a dict from values to numbers; got {reprlib.repr(shares)}")
    present = set(distinct)
    given: dict[Hashable, float] = {}
    names = {value: alias for alias, value in aliases.items()}
    for key, share in shares.items():
        value = _group_of(aliases.get(key, key))
        if not (isinstance(share, Real) and 0 <= share < math.inf):
            raise ValueError(f"a share must be a finite number, 0 or more; {key!r} has {share!r}")
        if value in given:
            raise ValueError(f"shares has both {value!r} and {names.get(value, key)!r}, which are one class")
        if share and value not in present:
            known = reprlib.repr([names.get(each, each) for each in distinct])
            raise ValueError(f"{key!r} has a share, but no row has that value; the values are {known}")
        given[value] = share
    if lacking := [names.get(value, value) for value in distinct if value not in given]:
        raise ValueError(f"shares lacks {reprlib.repr(lacking)}; give every value a share, or 0 to leave it out")
    if not any(given.values()):
        raise ValueError("every share is 0")
    return np.array([given[value] for value in distinct], np.float64)
