"""``Loader``: a pipeline with a length, epochs, saved state and counters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import get_worker_info

from torchvid.datapipes.foreign import as_stage
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.hosts import PipeDataset, Resumption, host_of, resumption_of
from torchvid.datapipes.passes import Pass, Progress
from torchvid.datapipes.stage import Stage
from torchvid.datapipes.videos import Videos
from torchvid.epochs.schedule import ANY_START, Schedule
from torchvid.epochs.state import States


class Loader(PipeDataset):
    """Iterates a pipeline, one epoch a pass, and knows where it stands.

    It needs no DataLoader and makes no collective call. Its iterator is a node of ``torchdata.nodes``.

    Args:
        pipe: A pipeline, or a ``DataLoader(pipe, batch_size=None)`` to run one in workers.
    """

    pipe: Stage
    batch_sampler = None
    """Lightning reads this from whatever has a ``sampler``."""

    def __init__(self, pipe: Iterable[Any]) -> None:
        self.pipe = as_stage(pipe)
        self._progress = Progress()
        self._states = States()
        self._resumption: Resumption | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker cannot see its host, but the process that pickles this for it can.
        return vars(self) | {"_resumption": resumption_of(host_of(self.pipe).loader)}

    def __iter__(self) -> Iterator[Any]:
        from torchvid.datapipes.node import LoaderNode

        self.pipe.check_surroundings()
        node: Iterator[Any] = LoaderNode(self._begin, self.state_dict, self.load_state_dict)
        return node

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return len(self.pipe)

    @property
    def sampler(self) -> Stage:
        """Where Lightning looks for ``set_epoch``."""
        return self.pipe

    @property
    def stats(self) -> dict[str, Any]:
        """The counters of ``decode_clips`` in this process, over all passes so far. Empty if nothing is decoded."""
        stages = [pipe for pipe in upstream(self.pipe) if isinstance(pipe, Stage)]
        return {name: count for stage in stages for name, count in stage.counters().items()}

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass, and passes it on to whatever feeds the pipeline.

        Args:
            epoch: From 0. After ``load_state_dict``, naming the loaded epoch keeps the position within it.
        """
        self.pipe.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, as a small dict of plain values, equal on all ranks."""
        videos, schedule = self._resumable()
        position = videos.cursor.tell(self._progress.position)
        if position is None:
            raise RuntimeError(
                "This Loader runs in DataLoader workers, so only they know how far it has come. Put it outside, "
                "as in tv.Loader(DataLoader(pipe, batch_size=None, num_workers=n)), or use StatefulDataLoader's state."
            )
        return self._states.save(position, videos.dataset, schedule)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass continue from a saved state, with its seed, on any number of ranks and any batch size.

        A state from the end of an epoch starts the next epoch. One from another dataset raises ``ValueError``.

        Args:
            state_dict: What ``state_dict`` returned, on any rank.
        """
        videos, schedule = self._resumable()
        cursor, lengths = videos.cursor, schedule.mixture.lengths
        position = self._states.restore(state_dict, videos.dataset, schedule)
        resumption = self._resumption or resumption_of(host_of(self.pipe).loader)
        if get_worker_info() is None:
            cursor.load(position, position.offsets == lengths, is_late=resumption is not None)
        elif resumption is None:  # Some other host gives each worker its own state.
            cursor.resume_worker(position)
        elif resumption.was_exhausted:
            cursor.load(position._replace(offsets=lengths), at_end=True, is_late=True)
            cursor.resume_worker(position, is_discarded=True)
        else:
            position = self._states.restore(resumption.next_state, videos.dataset, schedule)
            cursor.resume_workers(position, position.offsets == lengths, not resumption.replays, resumption.next_worker)

    def _begin(self) -> Pass:
        items = self.pipe.begin_pass()
        self._progress = items.progress
        return items

    def _resumable(self) -> tuple[Videos, Schedule]:
        videos, schedule = self.pipe.origin, self.pipe.schedule(ANY_START)
        if not isinstance(videos, Videos) or schedule is None:
            raise TypeError(
                "Only a pipeline that starts with tv.videos and neither drops, adds nor reorders rows can be saved and "
                "resumed. Filter the rows before tv.videos, and give any DataLoader on the way batch_size=None."
            )
        return videos, schedule
