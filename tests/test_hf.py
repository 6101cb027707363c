"""torchvid.hf with the real Trainer, models and processors. Importing them is slow, so all such tests are here."""

import gc
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from videos import write_video

import torchvid as tv
from torchvid.hf import TrainerMixin, processor_inputs
from torchvid.samplers import RandomIndexClips, RandomTimeClips, RegularIndexClips, UniformFrames
from torchvid.transforms import FitPixels, RandomResizedCrop, Resize

EXAMPLES = Path(__file__).parents[1] / "examples"
SHAPE = {"image_size": 8, "patch_size": 4, "num_frames": 2, "num_labels": 11}
SIZE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(scope="module")
def hf():
    transformers = pytest.importorskip("transformers")
    import_slow_parts()
    yield transformers
    gc.unfreeze()


def import_slow_parts():
    from transformers import Trainer, VideoMAEForVideoClassification  # noqa: F401

    gc.freeze()  # Each training run begins with full collections, which would go through all of these modules.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hf")
    for n in range(11):
        write_video(folder / f"{n}.mp4", 6, first=9 * n)
    return folder


def rows_in(folder, bad=()):
    """Each row's label is its number."""
    return [{"video": folder / f"{'missing' if n in bad else n}.mp4", "label": n, "note": "x"} for n in range(11)]


def training(rows, size=2, **options):
    clips = tv.videos(rows, shuffle=True).sample_clips(RandomIndexClips(2)).transform_clips(RandomResizedCrop(8))
    return clips.batch(size).decode_clips(dtype=torch.float32, **options)


def scoring(rows, size=2, **ranks):
    clips = tv.videos(rows, **ranks).sample_clips(RegularIndexClips(2)).transform_clips(Resize((8, 8)))
    return clips.batch(size).decode_clips(dtype=torch.float32, on_error="mask")


def as_inputs(batch):
    return {"pixel_values": batch["video"], "labels": batch["label"]}


def make_trainer(output, pipe=None, mixin=True, given=None, **args):
    """Its `seen` lists the labels of each batch that it trains on."""
    import transformers as hf

    torch.manual_seed(0)
    # Trainer does not restore VideoMAE's attention biases, whose saved names are not the model's.
    model = hf.VideoMAEForVideoClassification(hf.VideoMAEConfig(qkv_bias=False, initializer_range=0.5, **SHAPE, **SIZE))
    args = hf.TrainingArguments(
        str(output), **{"num_train_epochs": 2, "save_steps": 1, "use_cpu": True, "disable_tqdm": True} | args
    )
    kind = type("VideoTrainer", (TrainerMixin, hf.Trainer), {}) if mixin else hf.Trainer
    trainer = kind(model, args, train_dataset=pipe, **given or {})
    seen = trainer.seen = []

    def note(model, _, inputs):
        if model.training:
            seen.append(inputs["labels"].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return trainer


def check_resuming(output, rows, steps, accumulation=1):
    """Returns what the unbroken run saw."""
    whole = make_trainer(output / "whole", training(rows), gradient_accumulation_steps=accumulation)
    whole.train()
    whole.accelerator.wait_for_everyone()
    per_epoch = len(whole.train_dataset)
    for step in steps:
        pipe = training(rows)
        resumed = make_trainer(output / "again", pipe, gradient_accumulation_steps=accumulation, save_strategy="no")
        resumed.train(str(output / f"whole/checkpoint-{step}"))
        epochs, updates = divmod(step, -(-per_epoch // accumulation))
        assert resumed.seen == whole.seen[epochs * per_epoch + updates * accumulation :]
        assert pipe.counters()["frames"] == 2 * sum(map(len, resumed.seen))
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    return whole.seen


def check_evaluation(output, folder, bad, **ranks):
    """Against the model's own results for the good rows in one batch."""
    rows, good = rows_in(folder, bad), [n for n in range(11) if n not in bad]
    trainer = make_trainer(output, given={"compute_metrics": lambda results: {"rows": len(results.label_ids)}})
    (batch,) = scoring([rows[n] for n in good], 11, rank=0, world_size=1).map(as_inputs)
    expected = trainer.model.eval()(**batch)
    results = trainer.predict(scoring(rows, **ranks).map(as_inputs))
    assert results.label_ids.tolist() == trainer.evaluated_rows == good
    np.testing.assert_allclose(results.predictions, expected.logits.detach(), atol=1e-4)
    metrics = trainer.evaluate({"a": scoring(rows, **ranks)})
    assert metrics["eval_a_rows"] == len(good)
    assert metrics["eval_a_loss"] == pytest.approx(expected.loss.item(), rel=1e-5)


@pytest.mark.parametrize(("accumulation", "steps"), [(1, [2, 6, 9]), (4, [1, 2, 3])])
def test_a_resumed_trainer_ends_with_the_same_weights(hf, folder, tmp_path, accumulation, steps):
    seen = check_resuming(tmp_path, rows_in(folder), steps, accumulation)
    pipe = training(rows_in(folder))
    assert seen == [batch["label"].tolist() for _ in range(2) for batch in pipe]


@pytest.mark.parametrize("bad", [(), (2, 3, 5, 10)])
def test_each_good_row_is_evaluated_once(hf, folder, tmp_path, bad):
    check_evaluation(tmp_path, folder, bad)


def test_the_rows_that_fill_a_bucket_are_not_evaluated(hf, folder, tmp_path):
    pipe = tv.videos(rows_in(folder)).bucket_clips([tv.Bucket(2, (8, 8), 4)]).decode_clips(dtype=torch.float32)
    assert make_trainer(tmp_path).predict(pipe).label_ids.tolist() == list(range(11))


def run_rank(rank, port, folder, output):
    world = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in world.items()}, MASTER_ADDR="127.0.0.1")
    (output / f"{rank}.json").write_text(json.dumps(check_resuming(output, rows_in(folder), [2, 4])))
    for bad in (), (0, 2, 5, 10):
        check_evaluation(output, folder, bad)
    check_evaluation(output, folder, (), rank=0, world_size=1)
    torch.distributed.destroy_process_group()


def run_ranks(folder, output):
    """In a new process, which forks the ranks so that they share one import."""
    assert not {"transformers", "accelerate"} & set(sys.modules), "torchvid.hf must not import these"
    import_slow_parts()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torch.multiprocessing.start_processes(run_rank, (port, folder, output), nprocs=2, start_method="fork")


def test_two_ranks_train_resume_and_evaluate(hf, folder, tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, __file__, folder, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    steps = [ours + theirs for ours, theirs in zip(first, second, strict=True)]
    for epoch in steps[:3], steps[3:]:
        assert {label for step in epoch for label in step} == set(range(11)) and sum(map(len, epoch)) == 12
    # One rank with twice the batch takes the same rows.
    alone = make_trainer(tmp_path / "alone", training(rows_in(folder), 4), save_strategy="no")
    alone.train(str(tmp_path / "whole/checkpoint-1"))
    assert [set(alone.seen[0]), set(alone.seen[2])] == [set(steps[1]), set(steps[3])]


def test_a_checkpoint_that_does_not_fit_is_refused(hf, folder, tmp_path):
    rows = rows_in(folder)
    make_trainer(tmp_path, training(rows), max_steps=2).train()

    def resume(pipe, **args):
        trainer = make_trainer(tmp_path, pipe, num_train_epochs=1, save_strategy="no", **args)
        trainer.train(resume_from_checkpoint=True)
        return trainer.seen

    with pytest.raises(ValueError, match="another dataset"):
        resume(training(rows[::-1]))
    with pytest.raises(ValueError, match="ignore_data_skip"):
        resume(training(rows, 4))
    assert len(resume(training(rows, 4), ignore_data_skip=True)) > 0
    (tmp_path / "checkpoint-2/torchvid_loader.json").unlink()
    with pytest.raises(ValueError, match="mid-epoch"):
        resume(training(rows))


def test_a_trainer_takes_workers_a_collator_and_evaluations_in_mid_epoch(hf, folder, tmp_path):
    calls = []

    def metrics(results, compute_result):
        calls.append((len(results.label_ids), compute_result))
        return {}

    loader = tv.Loader(DataLoader(training(rows_in(folder, [4]), 4, on_error="mask"), batch_size=None, num_workers=1))
    given = {"eval_dataset": scoring(rows_in(folder), 8), "data_collator": as_inputs, "compute_metrics": metrics}
    args = {"num_train_epochs": 1, "eval_strategy": "steps", "eval_steps": 2, "batch_eval_metrics": True}
    trainer = make_trainer(tmp_path, loader, given=given, **args)
    trainer.train()
    assert sorted(label for batch in trainer.seen for label in batch) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]
    assert calls[:2] == [(8, False), (3, True)]
    assert json.loads((tmp_path / "checkpoint-2/torchvid_loader.json").read_text())["offset"] == 8


def test_other_datasets_are_left_to_the_trainer(hf, tmp_path):
    examples = [{"pixel_values": torch.zeros(2, 3, 8, 8), "labels": n} for n in range(3)]
    trainer = make_trainer(tmp_path, examples, num_train_epochs=1)
    trainer.train()
    assert sorted(*trainer.seen) == trainer.predict(examples).label_ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("wrap", "workers"), [(lambda pipe: pipe, 0), (tv.Loader, 0), (lambda pipe: pipe, 1)])
def test_without_the_mixin_a_pipeline_is_refused(hf, folder, tmp_path, wrap, workers):
    pipe = wrap(training(rows_in(folder)).map(as_inputs))
    trainer = make_trainer(tmp_path, pipe, mixin=False, dataloader_num_workers=workers)
    for use in trainer.train, lambda: trainer.evaluate(pipe):
        with pytest.raises(RuntimeError, match=r"torchvid\.hf\.TrainerMixin"):
            use()


def test_what_a_trainer_cannot_do_is_refused(hf, folder, tmp_path):
    pipe = training(rows_in(folder))
    with pytest.raises(TypeError, match=r"\.batch\(n\)"):
        make_trainer(tmp_path, tv.videos(rows_in(folder))).train()
    with pytest.raises(ValueError, match="auto_find_batch_size"):
        make_trainer(tmp_path, pipe, auto_find_batch_size=True).train()
    with pytest.raises(ValueError, match="share one"):
        make_trainer(tmp_path, pipe, given={"eval_dataset": pipe}, eval_strategy="steps", eval_steps=1).train()
    with pytest.raises(ValueError, match="twice"):
        make_trainer(tmp_path).evaluate(training(rows_in(folder), on_error="replace"))
    with pytest.raises(TypeError, match="`valid`"):
        make_trainer(tmp_path).evaluate(DataLoader(pipe.map(as_inputs), batch_size=None))
    with pytest.raises(ValueError, match="an entry for each"):
        make_trainer(tmp_path).predict(pipe.map(lambda batch: {"pixel_values": batch["video"].repeat(2, 1, 1, 1, 1)}))


def test_the_example_learns_motion(hf, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["example"])
    runpy.run_path(str(EXAMPLES / "fine_tune_hugging_face.py"), run_name="__main__")
    assert float(re.search(r"Accuracy on 20 held-out videos: ([\d.]+)%", capsys.readouterr().out)[1]) > 60


VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"


@pytest.fixture(scope="module")
def qwen(hf):
    """Makes a real processor, with a vocabulary of little but the special tokens."""
    pytest.importorskip("torchvision")
    special = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    vocabulary = {token: n for n, token in enumerate(["<|endoftext|>", *"0123456789.<>secondĠ"])}
    tokenizer = hf.Qwen2Tokenizer(vocab=vocabulary, merges=[], extra_special_tokens=special)

    def make(name):
        videos = hf.Qwen3VLVideoProcessor(patch_size=14) if name == "Qwen3VL" else hf.Qwen2VLVideoProcessor()
        return getattr(hf, f"{name}Processor")(hf.Qwen2VLImageProcessor(), tokenizer, videos)

    return make


@pytest.fixture(scope="module")
def long(folder):
    return write_video(folder / "long.mp4", 120)


def for_qwen(rows, sampler, **options):
    clips = tv.videos(rows).sample_clips(sampler).transform_clips(FitPixels(multiple_of=28))
    (batch,) = clips.batch(len(rows)).decode_clips(**{"ragged": True} | options)
    return batch


@pytest.mark.parametrize("name", ["Qwen2VL", "Qwen2_5_VL"])
def test_a_processor_takes_the_frames_as_they_are(qwen, folder, long, name, device):
    rows = [{"video": []}, {"video": [long, folder / "0.mp4"]}, {"video": long}]
    batch = for_qwen(rows, UniformFrames(fps=2, min_frames=4, multiple_of=2), device=device)
    processor = qwen(name)
    inputs = processor(text=["s", 2 * VIDEO, VIDEO], padding=True, return_tensors="pt", **processor_inputs(batch))
    assert inputs["video_grid_thw"].tolist() == [[4, 4, 6], [2, 4, 6], [4, 4, 6]]
    assert (inputs["input_ids"] == processor.video_token_id).sum(1).tolist() == [0, 36, 24]
    # The first patch is the top left corner of two frames, channel by channel.
    mean, std = map(torch.tensor, (processor.video_processor.image_mean, processor.video_processor.image_std))
    patch = inputs["pixel_values_videos"][0].view(3, -1).cpu() * std[:, None] + mean[:, None]
    assert torch.equal(
        (255 * patch).round().byte(), batch["video"][1][0][:2, :, :14, :14].transpose(0, 1).flatten(1).cpu()
    )
    if name == "Qwen2_5_VL":
        assert inputs["second_per_grid_ts"].tolist() == pytest.approx([1.0, 0.1, 1.0])
    assert "pixel_values_videos" not in processor(text=["s"], **processor_inputs(for_qwen(rows[:1], UniformFrames(2))))


@pytest.mark.parametrize(
    ("sampler", "window", "seconds"),
    [
        (RandomTimeClips(4, 2), {}, 1.0),
        (RandomTimeClips(12, 2), {}, 1.0),  # with padding
        (RandomIndexClips(4, stride=3), {}, 0.2),
        (RandomTimeClips(4, 5), {"start": 2, "end": 3}, 0.4),
    ],
)
def test_a_part_of_a_video_has_its_own_rate_and_times(qwen, long, sampler, window, seconds):
    batch = for_qwen([{"video": long, **window}], sampler, ragged=False, layout="THWC")
    inputs = qwen("Qwen2_5_VL")(text=[VIDEO], return_metadata=True, **processor_inputs(batch))
    assert list(inputs["second_per_grid_ts"]) == pytest.approx([seconds])
    assert inputs["video_metadata"][0].frames_indices == batch["video_indices"][0].tolist()


def test_times_are_true_where_the_rate_varies_and_the_clock_starts_late(qwen, tmp_path):
    ticks = [0, 1, 2, 3, 10, 30, 40, 60]
    video = write_video(tmp_path / "late.mkv", 8, fps=10, pts=[50 + tick for tick in ticks], b_frames=0)
    batch = tv.decode([tv.Clip(video, [1, 3, 4, 5], transforms=[Resize((28, 28))])])
    assert batch["video_pts"][0, 0] == pytest.approx(5.1)
    processor = qwen("Qwen3VL")
    inputs = processor(text=[VIDEO], return_metadata=True, **processor_inputs(batch))
    assert inputs["video_metadata"][0].timestamps == pytest.approx([0.1, 0.3, 1.0, 3.0], abs=1e-3)
    assert re.findall(r"<([\d.]+) seconds>", processor.decode(inputs["input_ids"][0])) == ["0.2", "2.0"]


def test_a_rows_own_rate_and_length_do_not_change_the_times(long):
    batch = for_qwen([{"video": long, "video_fps": 2, "video_num_frames": 4}], RegularIndexClips(4, stride=15))
    (metadata,) = processor_inputs(batch)["video_metadata"]
    assert np.divide(metadata["frames_indices"], metadata["fps"]) == pytest.approx(batch["video_pts"][0], abs=1e-3)
    assert metadata["duration"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("own", "sampler", "options", "message"),
    [
        ({}, UniformFrames(2), {"dtype": torch.float32}, "Drop dtype"),
        ({}, UniformFrames(2), {"layout": "CTHW"}, "Drop layout"),
        ({}, RandomIndexClips(2, num_clips=2), {}, "no view axis"),
        ({"video_fps": None}, UniformFrames(2), {}, "Rename"),
    ],
)
def test_what_a_processor_would_misread_is_refused(long, own, sampler, options, message):
    with pytest.raises(ValueError, match=message):
        processor_inputs(for_qwen([{"video": long, **own}], sampler, **options))


def test_a_frame_with_no_time_axis_is_refused(long):
    with pytest.raises(ValueError, match="time axis"):
        processor_inputs(tv.decode([tv.Clip(long, indices=3)]))


def test_a_trainer_fine_tunes_qwen_on_lists_of_videos(hf, qwen, folder, tmp_path):
    processor = qwen("Qwen2_5_VL")
    layers = {"hidden_size": 12, "intermediate_size": 8}
    rope = {"rope_type": "default", "mrope_section": [2, 2, 2]}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = hf.Qwen2_5_VLConfig(
        text_config={"vocab_size": 32, "rope_parameters": rope, "bos_token_id": 0, "eos_token_id": 0} | layers | heads,
        vision_config={"depth": 1, "num_heads": 1, "out_hidden_size": 12, "fullatt_block_indexes": [0]} | layers,
        video_token_id=processor.video_token_id,
    )

    def to_inputs(batch):
        prompts = [len(videos) * VIDEO + "123" for videos in batch["video"]]
        inputs = processor(text=prompts, padding=True, return_tensors="pt", **processor_inputs(batch))
        is_text = inputs["attention_mask"].bool() & (inputs["input_ids"] != processor.video_token_id)
        return {**inputs, "labels": inputs["input_ids"].where(is_text, -100)}

    def pipe():
        rows = [{"video": [folder / f"{name}.mp4" for name in names]} for names in ([0, 1], [], [2], ["missing"], [])]
        clips = tv.videos(rows).sample_clips(UniformFrames(2)).transform_clips(Resize((28, 28)))
        return clips.batch(2).decode_clips(ragged=True, on_error="mask").map(to_inputs)

    args = hf.TrainingArguments(str(tmp_path), learning_rate=0.03, save_strategy="no", use_cpu=True, disable_tqdm=True)
    model = hf.Qwen2_5_VLForConditionalGeneration(config)
    trainer = type("VideoTrainer", (TrainerMixin, hf.Trainer), {})(model, args, None, pipe(), pipe())
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before - 0.3
    assert trainer.evaluated_rows == [0, 1, 2, 4]


if __name__ == "__main__":
    run_ranks(*map(Path, sys.argv[1:]))
