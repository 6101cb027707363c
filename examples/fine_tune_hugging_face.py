"""Fine-tunes a VideoMAE classifier with Hugging Face's Trainer, and scores it on a fifth of the videos held out.

python examples/fine_tune_hugging_face.py                                    # a tiny new model, on generated videos
python examples/fine_tune_hugging_face.py data --model MCG-NJU/videomae-base --output run    # a folder for each class

It runs under torchrun too, and resumes from the last checkpoint in --output. It needs transformers and accelerate.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import write_class_folders
from transformers import Trainer, TrainingArguments, VideoMAEConfig, VideoMAEForVideoClassification
from transformers.trainer_utils import get_last_checkpoint

import torchvid as tv
from torchvid.hf import TrainerMixin
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import CenterCrop, RandomHorizontalFlip, RandomResizedCrop, Resize

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE, STRIDE = 16, 4
TINY = {
    "image_size": 16,
    "patch_size": 4,
    "num_frames": 4,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


class VideoTrainer(TrainerMixin, Trainer):  # type: ignore[misc]
    pass


def accuracy(results: Any) -> dict[str, float]:
    return {"accuracy": np.mean(results.predictions.argmax(1) == results.label_ids)}


def run(data: Path, pretrained: str | None, output: Path, epochs: int) -> None:
    rows = tv.read_folder(data)
    is_held_out = np.arange(len(rows)) % 5 == 0
    names = dict(enumerate(rows.classes))
    if pretrained:
        model = VideoMAEForVideoClassification.from_pretrained(pretrained, id2label=names, ignore_mismatched_sizes=True)
    else:
        model = VideoMAEForVideoClassification(VideoMAEConfig(id2label=names, **TINY))
    frames, size = model.config.num_frames, model.config.image_size
    args = TrainingArguments(
        str(output),
        num_train_epochs=epochs,
        learning_rate=5e-5 if pretrained else 1e-2,
        per_device_train_batch_size=BATCH_SIZE,
        save_steps=100,
        save_total_limit=1,
    )
    options: dict[str, Any] = {"device": args.device, "dtype": torch.float32, "mean": MEAN, "std": STD}
    train = (
        tv.videos(rows[~is_held_out], shuffle=True, seed=args.seed)
        .sample_clips(RandomIndexClips(frames, stride=STRIDE))
        .transform_clips(RandomResizedCrop(size, scale=(0.6, 1.0)), RandomHorizontalFlip())
        .batch(BATCH_SIZE)
        .decode_clips(on_error="replace", **options)
    )
    test = (
        tv.videos(rows[is_held_out])
        .sample_clips(RegularIndexClips(frames, stride=STRIDE))
        .transform_clips(Resize(size * 8 // 7), CenterCrop(size))
        .batch(BATCH_SIZE)
        .decode_clips(on_error="mask", **options)
    )
    trainer = VideoTrainer(model, args, train_dataset=train, eval_dataset=test, compute_metrics=accuracy)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(output) if output.is_dir() else None)
    score = trainer.evaluate()["eval_accuracy"]
    if trainer.is_world_process_zero():
        print(f"Accuracy on {len(trainer.evaluated_rows)} held-out videos: {score:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a folder of class folders")
    parser.add_argument("--model", help="a VideoMAE checkpoint, by name or folder")
    parser.add_argument("--output", type=Path, help="where checkpoints go; by default they are not kept")
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        data = args.data or write_class_folders(Path(folder, "data"), 25)
        run(data, args.model, args.output or Path(folder, "run"), args.epochs)


if __name__ == "__main__":
    main()
