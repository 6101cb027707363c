"""What surrounds a stage: the pipes before it, and the DataLoader that is iterating it."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset, IterDataPipe
from torch.utils.data._utils import fetch
from torch.utils.data.datapipes.datapipe import _IterDataPipeSerializationWrapper


class PipeDataset(IterableDataset[Any]):
    """A dataset that yields what its pipe yields, without being a datapipe."""

    pipe: IterDataPipe[Any]


def unwrap(dataset: Any) -> Any:
    """The pipe inside a ``Loader`` or inside DataLoader's wrapper; anything else as it is."""
    if isinstance(dataset, _IterDataPipeSerializationWrapper):
        return unwrap(dataset._datapipe)
    return dataset.pipe if isinstance(dataset, PipeDataset) else dataset


def upstream(node: Any) -> Iterator[Any]:
    """``node`` and all the datapipes and DataLoaders that feed it.

    Unlike torch's ``traverse_dps``, this pickles nothing and sees through a DataLoader.
    """
    node = unwrap(node)
    yield node
    if isinstance(node, DataLoader):
        yield from upstream(node.dataset)
    elif isinstance(node, IterDataPipe):
        for value in [*vars(node).values(), *vars(node).get("datapipes", ())]:
            if isinstance(value, IterDataPipe | DataLoader | PipeDataset):
                yield from upstream(value)


def epoch_keepers(source: Any) -> list[Any]:
    """Whatever has a ``set_epoch`` in ``source`` or before it, such as a DataLoader's ``DistributedSampler``."""
    parts = []
    for node in upstream(source):
        parts.append(node)
        if isinstance(node, DataLoader):
            parts += [node.sampler, node.batch_sampler, getattr(node.batch_sampler, "sampler", None)]
    return list({id(part): part for part in parts if hasattr(part, "set_epoch")}.values())


def _calls_to(function: str | None, module: str | None = None) -> Iterator[FrameType]:
    """The calls in progress, where None is any. Hosts tell a dataset nothing about themselves, so the stack must."""
    frame = inspect.currentframe()
    while frame is not None:
        if function in (None, frame.f_code.co_name) and module in (None, frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


def host_of(pipe: IterDataPipe[Any]) -> DataLoader[Any] | None:
    """The DataLoader over ``pipe`` on which ``iter`` is being called, if there is one."""
    callers = (frame.f_locals.get("self") for frame in _calls_to("__iter__"))
    return next((each for each in callers if isinstance(each, DataLoader) and unwrap(each.dataset) is pipe), None)


def fetcher_in_the_making() -> object | None:
    """The part of a DataLoader's iterator that is calling ``iter``, if one is. It dies with that iterator."""
    frames = (frame for frame in _calls_to("__init__") if frame.f_globals is vars(fetch))
    return next((frame.f_locals["self"] for frame in frames), None)


def prepared_by_accelerate() -> bool:
    """Whether ``iter`` is being called on a DataLoader that came from Accelerate's ``prepare``."""
    return any(_calls_to("__iter__", "accelerate.data_loader"))


def batched_by_trainer() -> bool:
    """Whether ``iter`` is being called on a DataLoader in which Hugging Face's ``Trainer`` collates examples."""
    hosts = (frame.f_locals["self"] for frame in _calls_to("__iter__", "accelerate.data_loader"))
    batches = any(isinstance(host, DataLoader) and host.batch_size is not None for host in hosts)
    return batches and any(_calls_to(None, "transformers.trainer"))


class Resumption(NamedTuple):
    """What StatefulDataLoader knows of the state that it is loading. Each of its workers is told only its own share."""

    was_exhausted: bool = False
    """It was saved after the loop had ended. The workers then start only to be replaced."""
    replays: bool = False
    """It holds an older snapshot, so the first batches will be thrown away."""
    next_worker: int = 0
    """Whose batch comes first."""
    next_state: Any = None
    """That worker's state, which is where the whole pass stands."""


def resumption_of(pipe: IterDataPipe[Any]) -> Resumption | None:
    """Not None while a StatefulDataLoader over ``pipe`` is loading a state, which it puts off until it is iterated."""
    for frame in _calls_to("_get_iterator"):
        host = frame.f_locals.get("self")
        if host is not None and (state := getattr(host, "next_iter_state", None)) and unwrap(host.dataset) is pipe:
            if (snapshot := state.get("_snapshot")) is None:
                return Resumption()
            worker = (snapshot["_last_yielded_worker_id"] + 1) % len(snapshot["_worker_snapshots"])
            own = snapshot["_worker_snapshots"][f"worker_{worker}"]["dataset_state"]
            return Resumption(state["_iterator_finished"], state["_steps_since_snapshot"] > 0, worker, own)
    return None
