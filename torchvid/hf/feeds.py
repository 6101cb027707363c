"""What ``Trainer`` iterates in place of a DataLoader."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from torchvid.datapipes.decode import DecodeClips
from torchvid.datapipes.foreign import Arrivals, as_stage
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.hosts import map_item
from torchvid.datapipes.stage import MapBatches, RowStage, Stage
from torchvid.epochs.schedule import ANY_START, Start
from torchvid.loader import Loader

STATE_FILE = "torchvid_loader.json"


def is_pipeline(dataset: Any) -> bool:
    """Whether torchvid's stages make the items of ``dataset``."""
    return any(isinstance(pipe, Stage) for pipe in upstream(dataset))


class Feed:
    """A pipeline's batches as a model's inputs.

    It runs the last ``.map`` stages itself, so that it sees ``row`` and ``valid`` whatever those make of a batch.
    """

    def __init__(self, pipeline: Any, to_inputs: Callable[[Any], Any]) -> None:
        self.pipe = stage = as_stage(pipeline)
        if isinstance(stage, RowStage) and not isinstance(stage, Arrivals):
            raise TypeError("Trainer takes a pipeline's batches as they are, so end it with .batch(n).decode_clips().")
        self._decoders = [pipe for pipe in upstream(stage) if isinstance(pipe, DecodeClips)]
        self._steps = [to_inputs]
        while self._decoders and isinstance(stage, MapBatches):
            self._steps.insert(0, functools.partial(map_item, stage))
            stage = stage.datapipe
        self._loader = Loader(stage)

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def num_rows(self) -> int | None:
        """Of an epoch, over all ranks, if that is known beforehand."""
        schedule = self.pipe.schedule(ANY_START)
        return None if schedule is None else sum(schedule.mixture.lengths)

    def _inputs(self, batch: Any) -> Any:
        for step in self._steps:
            batch = step(batch)
        return batch

    def _without_invalid(self, batch: Any) -> tuple[Any, list[int]]:
        """The valid rows of the batch, and their positions in the dataset.

        Every rank must take the step, so a batch without a valid row keeps its first, whose position is given as -1.
        """
        if not isinstance(batch, Mapping) or not {"row", "valid"} <= batch.keys():
            raise TypeError(
                "Trainer needs each batch's `row` and `valid` to leave out the rows that do not count. Keep those "
                "keys in the batch, or let nothing but the pipeline's own .map follow decode_clips."
            )
        valid, rows = batch["valid"].tolist(), batch["row"].tolist()
        kept = [slot for slot, is_valid in enumerate(valid) if is_valid]
        return batch if all(valid) else _select(batch, kept or [0]), [rows[slot] for slot in kept] or [-1]


def _select(value: Any, slots: list[int]) -> Any:
    if isinstance(value, Mapping):
        return {key: _select(item, slots) for key, item in value.items()}
    return value[slots] if isinstance(value, torch.Tensor) else [value[slot] for slot in slots]


class TrainingFeed(Feed):
    """Feeds training, and saves and restores the pipeline's position.

    ``Trainer`` works out from its count of steps where to resume, and the saved position must agree with that.
    """

    def __init__(self, pipeline: Any, to_inputs: Callable[[Any], Any], checkpoint: Path | None) -> None:
        super().__init__(pipeline, to_inputs)
        self._checkpoint = checkpoint
        self.skipped = 0
        """How many batches of the next epoch ``Trainer`` takes to be done."""

    def __iter__(self) -> Iterator[Any]:
        # Rows that only fill a batch are real videos, and keep its shape. A masked row is zeros
        # with a label, which must not be trained on.
        masks = any(pipe.options.on_error == "mask" for pipe in self._decoders)
        for batch in self._loader:
            yield self._inputs(self._without_invalid(batch)[0] if masks else batch)

    def set_epoch(self, epoch: int) -> None:
        """``Trainer`` calls this before each epoch."""
        checkpoint, skipped = self._checkpoint, self.skipped
        self._checkpoint, self.skipped = None, 0
        if checkpoint is not None and (checkpoint / STATE_FILE).exists():
            self._loader.load_state_dict(json.loads((checkpoint / STATE_FILE).read_text()))
            if (done := self._steps_done()) != epoch * len(self) + skipped:
                raise ValueError(
                    f"Trainer would resume after {epoch * len(self) + skipped} batches, but the rows that {checkpoint} "
                    f"has trained on make {done}. Keep the product of the ranks, the pipeline's batch size and "
                    "gradient_accumulation_steps as it was, or pass ignore_data_skip=True to start an epoch afresh."
                )
        elif skipped:
            raise ValueError(
                f"{checkpoint} was saved in mid-epoch and has no {STATE_FILE}, which TrainerMixin writes for a "
                "pipeline that can be resumed. Pass ignore_data_skip=True to start that epoch afresh."
            )
        self._loader.set_epoch(epoch)

    def save(self, folder: Path) -> None:
        """Writes the position after the last batch handed over, if the pipeline has one."""
        if self.num_rows is not None:
            (folder / STATE_FILE).write_text(json.dumps(self._loader.state_dict()))

    def _steps_done(self) -> int:
        position = self.pipe.origin.cursor.tell(None)
        assert position is not None
        rest = self.pipe.schedule(Start(position))
        assert rest is not None
        return (position.epoch + 1) * len(self) - rest.steps


class EvaluationFeed(Feed):
    """Hands the model only the rows that count, and gathers what the ranks make of them."""

    def __init__(self, pipeline: Any, to_inputs: Callable[[Any], Any], accelerator: Any) -> None:
        super().__init__(pipeline, to_inputs)
        if any(pipe.options.on_error == "replace" for pipe in self._decoders):
            raise ValueError('on_error="replace" would count other rows twice in an evaluation. Use on_error="mask".')
        self._accelerator = accelerator
        self.rows: list[int] = []
        """Those of all ranks that have been evaluated, in the order of the results."""
        self.batch_rows = 0
        """How many rows the model has been handed at this step."""
        self._order = torch.empty(0)  # where this step's rows are in what the ranks gather
        # Accelerate asks these of the DataLoader in use.
        self.end_of_dataloader, self.remainder = False, -1

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._accelerator
        self._loader.set_epoch(0)  # so that random stages draw alike in each evaluation
        self.rows = []
        # Processes that have the same rank in the pipeline, as under tensor parallelism, get the same rows.
        rank = self.pipe.origin.ranks.get()[0]
        is_first = self._from_all(torch.tensor([rank])).tolist().index(rank) == accelerator.process_index
        batches = iter(self._loader)
        following = next(batches, None)
        accelerator.gradient_state._add_dataloader(self)
        try:
            while following is not None:
                batch, rows = self._without_invalid(following)
                following = next(batches, None)
                self.batch_rows, self.end_of_dataloader = len(rows), following is None
                of_all, order = self._from_all(torch.tensor(rows if is_first else [-1] * len(rows))).sort(stable=True)
                self._order = order[of_all >= 0]
                self.rows += of_all[of_all >= 0].tolist()
                yield self._inputs(batch)
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def gather(self, results: Any) -> Any:
        """Joins all ranks' ``results``, which have an entry for each row of this step, in the order of the dataset."""
        from accelerate.utils import recursively_apply

        return recursively_apply(lambda tensor: self._from_all(tensor[: self.batch_rows])[self._order], results)

    def _from_all(self, tensor: torch.Tensor) -> torch.Tensor:
        """All ranks' tensors end to end, each padded with -1 to the length of the longest."""
        accelerator = self._accelerator
        gathered: torch.Tensor = accelerator.gather(
            accelerator.pad_across_processes(tensor.to(accelerator.device), pad_index=-1)
        )
        return gathered
