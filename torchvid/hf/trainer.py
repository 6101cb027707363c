"""``TrainerMixin``: Hugging Face's ``Trainer`` over pipelines."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchvid.hf.feeds import EvaluationFeed, Feed, TrainingFeed, is_pipeline

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Lets a ``Trainer`` take pipelines as its datasets: ``class VideoTrainer(TrainerMixin, Trainer): pass``.

    The pipeline shuffles, shards and batches. Each checkpoint holds its position, and an evaluation counts each
    ``valid`` row once. Other datasets are left to the ``Trainer``.
    """

    evaluated_rows: list[int]
    """For each result of the latest ``evaluate`` or ``predict`` of a pipeline, the row's position in the dataset."""

    _checkpoint: Path | None = None
    _training: TrainingFeed | None = None
    _evaluation: EvaluationFeed | None = None

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Trains as ``Trainer`` does. ``resume_from_checkpoint`` also restores the pipeline's position."""
        from transformers.trainer_utils import get_last_checkpoint

        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._checkpoint = Path(folder) if folder and not self.args.ignore_data_skip else None
        try:
            return super().train(resume_from_checkpoint, *arguments, **keywords)
        finally:
            self._checkpoint = self._training = None

    def get_train_dataloader(self) -> Any:
        """The batches of ``train_dataset``, as the model's inputs."""
        if not is_pipeline(self.train_dataset):
            return super().get_train_dataloader()
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the batch size of a pipeline. Set it in .batch(n).")
        feed = TrainingFeed(self.train_dataset, self._model_inputs, self._checkpoint)
        if self.is_in_train and self._training is None:  # A later call is a callback's look at the data.
            self._training = feed
        return feed

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The rest of an epoch. Nothing is decoded for the batches that are skipped."""
        if not isinstance(dataloader, TrainingFeed):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.skipped = num_batches
        return dataloader

    def save_model(self, output_dir: Any = None, _internal_call: bool = False) -> None:
        """Saves as ``Trainer`` does. A checkpoint gets the pipeline's position too."""
        super().save_model(output_dir, _internal_call)
        if self._training is not None and output_dir and _internal_call and self.args.should_save:
            self._training.save(Path(output_dir))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The rows of ``eval_dataset`` that are valid, as the model's inputs."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return self._evaluation_feed(dataset) if is_pipeline(dataset) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The rows of ``test_dataset`` that are valid, as the model's inputs."""
        if is_pipeline(test_dataset):
            return self._evaluation_feed(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> Any:
        """The rows of an epoch, over all ranks."""
        return (isinstance(dataloader, Feed) and dataloader.num_rows) or super().num_examples(dataloader)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        """Evaluates as ``Trainer`` does, with one result for each valid row."""
        if not isinstance(dataloader, EvaluationFeed):
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        usual = self.gather_function, self.args.average_tokens_across_devices  # type: ignore[has-type]
        self._evaluation, self.gather_function = dataloader, dataloader.gather
        # Each rank's loss counts once for each of its rows, so it must be the mean of those alone.
        self.args.average_tokens_across_devices = False
        try:
            output = super().evaluation_loop(dataloader, *arguments, **keywords)
        finally:
            self._evaluation = None
            self.gather_function, self.args.average_tokens_across_devices = usual
        self.evaluated_rows = dataloader.rows
        return output._replace(num_samples=len(dataloader.rows))

    def prediction_step(self, *arguments: Any, **keywords: Any) -> Any:
        """Predicts as ``Trainer`` does, and repeats the batch's loss for each of its rows."""
        from accelerate.utils import recursively_apply

        loss, logits, labels = super().prediction_step(*arguments, **keywords)
        if self._evaluation is None:
            return loss, logits, labels
        rows = self._evaluation.batch_rows

        def check(tensor: Any) -> None:
            if tensor.shape[:1] != (rows,):
                raise ValueError(
                    f"Predictions and labels need an entry for each of the batch's {rows} rows, but one has shape "
                    f"{tuple(tensor.shape)}. Average views in the model, and list other outputs in ignore_keys."
                )

        recursively_apply(check, (logits, labels))
        return None if loss is None else loss.repeat(rows), logits, labels

    def _evaluation_feed(self, pipeline: Any) -> EvaluationFeed:
        feed = EvaluationFeed(pipeline, self._model_inputs, self.accelerator)
        if self._training is not None and feed.pipe.origin is self._training.pipe.origin:
            raise ValueError(
                "Training and evaluation share one tv.videos(...), so an evaluation would lose the place in the "
                "epoch. Begin each pipeline with its own."
            )
        return feed

    def _model_inputs(self, batch: Any) -> Any:
        """What the user's ``data_collator`` makes of a batch, or else its fields under the model's names."""
        from transformers import DataCollatorWithPadding, default_data_collator

        collator = self.data_collator
        if collator is not default_data_collator and type(collator) is not DataCollatorWithPadding:
            return collator(batch)
        if not isinstance(batch, Mapping):
            raise TypeError(f"Trainer takes a dict of the model's inputs, but the pipeline yields a {type(batch)}")
        self._set_signature_columns_if_needed()
        taken, inputs = self._signature_columns, dict(batch)
        pixels = next((name for name in ("pixel_values_videos", "pixel_values") if name in taken), "video")
        if "video" in inputs and "video" not in taken and pixels not in inputs:
            inputs[pixels] = inputs.pop("video")
        if "label" in inputs and "label" not in self.label_names and "labels" not in inputs:
            inputs["labels"] = inputs.pop("label")
        return {name: value for name, value in inputs.items() if name in taken or not self.args.remove_unused_columns}
