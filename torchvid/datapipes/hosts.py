"""What a pipeline needs from torch, torchdata and Accelerate that they have no public interface for.

A host, such as a DataLoader, tells its dataset nothing about itself. So ``host_of`` finds it on the call stack, which a
forked worker inherits. tests/test_hosts_private.py has a test for each thing here that fails if it changes.
"""

import inspect
from contextlib import suppress
from typing import Any, NamedTuple

import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe
from torch.utils.data.datapipes.datapipe import _IterDataPipeSerializationWrapper
from torch.utils.data.datapipes.iter import Mapper

_LOADER_MODULES = ("torch.utils.data.", "torchdata.stateful_dataloader.", "accelerate.data_loader")

map_item = Mapper._apply_fn
"""``map_item(mapper, item)`` is what ``mapper`` yields for one item, given its ``input_col`` and ``output_col``."""


class PipeDataset(IterableDataset[Any]):
    """A dataset that yields what its pipe yields, without being a datapipe."""

    pipe: IterDataPipe[Any]


def unwrap(dataset: Any) -> Any:
    """The pipe inside a ``Loader`` or inside the wrapper that DataLoader puts around it; anything else as it is."""
    if isinstance(dataset, _IterDataPipeSerializationWrapper):
        return unwrap(dataset._datapipe)
    return dataset.pipe if isinstance(dataset, PipeDataset) else dataset


class Host(NamedTuple):
    """Who is starting to iterate a pipe."""

    loader: DataLoader[Any] | None
    """The DataLoader whose dataset is the pipe."""
    fetcher: object | None
    """The object in which a DataLoader's iterator keeps the pipe's iterator. It is freed with the former."""
    is_prepared: bool
    """Whether a DataLoader from Accelerate's ``prepare`` is among the callers."""
    is_batched_by_trainer: bool
    """Whether that DataLoader collates examples for Hugging Face's ``Trainer``."""


def host_of(pipe: IterDataPipe[Any]) -> Host:
    """Reads the call stack, so it tells something only while ``iter`` is being called."""
    loader, fetcher, prepared, in_trainer = None, None, [], False
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        module = str(frame.f_globals.get("__name__"))
        in_trainer |= module == "transformers.trainer"
        caller = frame.f_locals.get("self") if module.startswith(_LOADER_MODULES) else None
        if not isinstance(caller, DataLoader):
            fetcher = caller if fetcher is None and frame.f_code.co_name == "__init__" else fetcher
        elif module == "accelerate.data_loader":
            prepared.append(caller)
        elif unwrap(caller.dataset) is pipe and loader is None:
            loader = caller
    return Host(loader, fetcher, bool(prepared), in_trainer and any(each.batch_size for each in prepared))


class Resumption(NamedTuple):
    """What StatefulDataLoader knows of the state that it is loading. It tells each worker only that worker's part."""

    was_exhausted: bool = False
    """The state was saved after the loop had ended. The loader then starts workers, only to replace them at once."""
    replays: bool = False
    """The state holds an older snapshot, so the loader will throw the first batches away."""
    next_worker: int = 0
    """The worker whose batch comes first."""
    next_state: Any = None
    """That worker's state, which is therefore the position of the whole pass."""


def resumption_of(loader: DataLoader[Any] | None) -> Resumption | None:
    """The state that ``loader`` has been given and will load as it is iterated, if it is a StatefulDataLoader."""
    if not (state := getattr(loader, "next_iter_state", None)):
        return None
    if (snapshot := state.get("_snapshot")) is None:  # It has no workers.
        return Resumption()
    worker = (snapshot["_last_yielded_worker_id"] + 1) % len(snapshot["_worker_snapshots"])
    own = snapshot["_worker_snapshots"][f"worker_{worker}"]["dataset_state"]
    return Resumption(state["_iterator_finished"], state["_steps_since_snapshot"] > 0, worker, own)


def count_collectives(group: "dist.ProcessGroup") -> int:
    """How many collectives this rank has begun in ``group``."""
    with suppress(RuntimeError):  # Backends other than NCCL, gloo, UCC and XCCL do not count them.
        return int(group._get_sequence_number_for_group())  # type: ignore[attr-defined]
    return 0
