"""Decodes mutated copies of videos under caps on memory and time. Usage: mutations.py FOLDER FIRST_SEED STOP_SEED

Each seed gives the same copy on every run. The copy in hand is FOLDER/mutant, so a failure leaves it behind.
"""

import faulthandler
import json
import os
import random
import resource
import sys
from collections import Counter
from pathlib import Path

import torch

import torchvid as tv
from torchvid.samplers import UniformFrames
from torchvid.transforms import Resize

MAX_MEMORY = 4 << 30
MAX_SECONDS = 30  # for each copy
SMALL = [Resize((32, 32))]  # a mutated header may ask for large frames, which is the caller's to bound


def mutate(original, generator):
    data = bytearray(original)
    index = max(data.rfind(b"moov"), 0)
    for _ in range(generator.choice([1, 1, 2, 4, 16])):
        start = generator.choice([0, index])
        is_in_header = generator.random() < 0.6
        at = min(start + generator.randrange(1200) if is_in_header else generator.randrange(len(data)), len(data) - 1)
        size = generator.choice([1, 2, 4, 8, 300])
        match generator.choice(["flip", "flip", "flip", "noise", "fill", "fill", "copy", "delete", "cut"]):
            case "flip":
                data[at] ^= 1 << generator.randrange(8)
            case "noise":
                data[at : at + size] = generator.randbytes(size)
            case "fill":
                data[at : at + size] = bytes([generator.choice([0, 1, 0x7F, 0x80, 0xFF])]) * size
            case "copy":
                data[at : at + size] = original[generator.randrange(len(original)) :][:size]
            case "delete":
                del data[at + 1 : at + 1 + size]
            case "cut":
                del data[at + 1 :]
    return data


def outcome_of(request):
    try:
        request()
    except tv.VideoError as error:
        assert "mutant" in str(error)
        assert error.cause
        return type(error).__name__
    return "decoded"


def read_singly(path):
    decoder = tv.VideoDecoder(path, transforms=SMALL)
    assert decoder.metadata.num_frames == len(decoder) > 0
    for index in -1, *range(8):
        outcome_of(lambda index=index: index >= len(decoder) or decoder[index])
    decoder[:100]


def read_in_pipeline(path):
    clips = tv.videos([path]).sample_clips(UniformFrames(4)).transform_clips(*SMALL)
    tv.decode(list(clips))


def main(folder, first_seed, stop_seed):
    os.nice(10)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    faulthandler.enable()
    originals, mutant, outcomes = sorted((folder / "originals").iterdir()), folder / "mutant", Counter()
    expected = {path: tv.VideoDecoder(path)[-1] for path in originals}
    for seed in range(first_seed, stop_seed):
        generator, original = random.Random(seed), originals[seed % len(originals)]
        (folder / "progress").write_text(f"seed {seed}, from {original.name}")
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        mutant.unlink(missing_ok=True)
        mutant.write_bytes(mutate(original.read_bytes(), generator))
        outcomes[outcome_of(lambda: read_singly(mutant))] += 1
        outcome_of(lambda: read_in_pipeline(mutant))
        assert torch.equal(tv.VideoDecoder(original)[-1], expected[original])
    print(json.dumps({"outcomes": outcomes, "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
