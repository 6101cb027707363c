"""Which of the files in a folder or a tar are the dataset's videos."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

from torchvid.annotations.files import error_at, is_animation, is_video_name, stems
from torchvid.sources.kinds import Location

VideoFilter: TypeAlias = Callable[[str], bool] | None
"""The user's function that says whether a file is a video, given its path in the folder or the tar."""

_PREVIEW = re.compile(
    r"(?:^|/)(?:previews?|thumbs|thumbnails?)/|(?:^|[/._ -])(?:preview|thumb|thumbnail)\.\w+$", re.IGNORECASE
)
# youtube-dl and yt-dlp name a stream that awaits merging by its format, as in a.f137.mp4, and the merge a.temp.mp4.
_LEFTOVER = re.compile(r"[^/]\.(?:f\d{2,5}(?:-\w+)?|f(?:hls|dash|http)-[^/]+|temp|tmp|part)\.\w+$")
# Windows keeps deleted files in the first, and Synology's servers keep small copies of videos in the second.
_SYSTEM_FOLDER = re.compile(r"(?:^|/)(?:\$RECYCLE\.BIN|@eaDir)/")


def videos_among(place: Location, paths: Iterable[str], is_video: VideoFilter) -> list[str]:
    """Those that ``is_video`` accepts. By default those with a video's extension, and one in doubt is an error."""
    if is_video is not None:
        return list(filter(is_video, paths))
    videos = list(filter(is_video_name, paths))
    others = {video for video in videos if not is_animation(video)}
    videos = [video for video in videos if video in others or next(stems(video)) not in others]  # Not a.mp4.gif.
    doubts = {
        "a preview of another video": _previews(videos, others),
        "left from an unfinished download": list(filter(_LEFTOVER.search, videos)),
        "a copy that the system keeps": list(filter(_SYSTEM_FOLDER.search, videos)),
    }
    for what, found in doubts.items():
        if found:
            problem = f"{found[0]} may be {what} (files like it: {len(found)})"
            remedy = "move such files away, write a list of the videos, or say which files count with is_video="
            raise error_at(place, None, f"{problem}; {remedy}")
    return videos


def _previews(videos: list[str], others: set[str]) -> list[str]:
    """The animations that are named after one of the ``others``, or named as previews."""
    animations = [video for video in videos if video not in others]
    if not animations or not others:
        return []
    whole, partial = {next(stems(video)) for video in others}, {stem for video in others for stem in stems(video)}
    return [
        path
        for path in animations
        if _PREVIEW.search(path) or next(stems(path)) in partial or not whole.isdisjoint(stems(path))
    ]
