"""Pipelines that decode nothing, and ways to look at what they yield. Spawned processes import this too."""

import pytest

import torchvid as tv
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomResizedCrop


def rows(count, root="data"):
    return [{"video": f"{root}/{row % 3}/{row}.mp4", "label": row} for row in range(count)]


def rebuilt(row):
    return {**row, "double": 2 * row["label"]}


def is_even(row):
    return row["label"] % 2 == 0


def requests(count=22, batch_size=4, drop_last=False, dataset=None, **order):
    """Batches of clips, shuffled unless told otherwise."""
    pipe = tv.videos(dataset or rows(count), **{"shuffle": True, **order}).map(rebuilt)
    return pipe.sample_clips(RandomIndexClips(4)).transform_clips(RandomResizedCrop(8)).batch(batch_size, drop_last)


def describe(batches):
    """Everything that decides the pixels, for each row of each batch."""
    return [
        [(row["label"], row.ticket.valid, row["video"].seed, row["video"].stages[0][0]) for row in batch]
        for batch in batches
    ]


def labels(batches):
    """The labels of the rows that count."""
    return [row["label"] for batch in batches for row in batch if row.ticket.valid]


def epochs(number, **arguments):
    """The first epochs of ``requests``, iterated with no host."""
    pipe = requests(**arguments)
    return [describe(pipe) for _ in range(number)]


def assert_refused(loader, error, remedy):
    """Iterates ``loader``, then stops its workers: left to the garbage collector, each would take 5 s."""
    batches = None
    with pytest.raises(error, match=remedy):
        list(batches := iter(loader))
    if batches is not None and loader.num_workers:
        batches._shutdown_workers()
