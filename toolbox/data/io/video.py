"""The frames of a video file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from toolbox.deferred import av
from toolbox.errors import InputError

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
USUAL_RATE = 25.0

# FFmpeg goes by content, and would also follow a playlist to other files and hosts.
_ONLY_VIDEO = {
    "format_whitelist": "mov,matroska,avi,asf,mpeg,mpegts,mpegvideo,m4v,h264,hevc,mjpeg,flv,ogg,gif",
    "protocol_whitelist": "file",
}
# The readers of these containers skip damage in silence, which shows as bytes that belong to no packet.
_SKIPPING = ("matroska,webm", "avi")
_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"mfra", b"free", b"skip", b"wide", b"sidx", b"styp", b"uuid", b"meta")
_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ASF = (b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75")  # how the names of its header and of its data begin


class Video:
    """Iterate over it once, for upright RGB frames. Damage is reported after the frames that could be read."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        try:
            self._file = av.open(str(path.absolute()), container_options=_ONLY_VIDEO, metadata_errors="ignore")
        except (av.FFmpegError, OSError):
            raise InputError(f"{name}: it is damaged, cut short, or not a video. Copy or export it again.") from None
        stream = self._file.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self._file.close()
            raise InputError(f"{name}: it holds no picture that can be decoded. Convert it to MP4.")
        self._stream = stream
        # The average keeps the length of a video whose rate varies. Only some containers know it.
        counted = stream.average_rate if stream.frames else None
        rate = float(counted or stream.guessed_rate or stream.average_rate or 0)
        self.rate = rate if 0 < rate < 1e4 else USUAL_RATE

    def __iter__(self) -> Iterator[np.ndarray]:
        count, damaged, started = 0, False, False
        with self._file:
            stated = self._stream.frames
            first_byte, accounted = None, 32 * stated  # in AVI, a dropped frame still has a header and an index entry
            expected = stated or (self._file.duration or 0) / av.time_base * self.rate
            skips = self._file.format.name in _SKIPPING
            try:
                for packet in self._file.demux():
                    first_byte = packet.pos if first_byte is None else first_byte
                    accounted += packet.size + 64  # with its share of headers and index
                    if packet.stream is not self._stream:
                        continue
                    started |= packet.is_keyframe
                    try:
                        frames = self._stream.decode(packet)
                    except av.FFmpegError:
                        damaged |= started  # a recording may begin between two key frames
                        continue
                    # Some decoders pass in silence over the zeros that a failed copy leaves.
                    damaged |= not frames and packet.size > 16 and not any(memoryview(packet))
                    for frame in frames:
                        count, damaged = count + 1, damaged or frame.is_corrupt
                        yield np.ascontiguousarray(
                            np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                        )
            except av.FFmpegError:
                damaged = True

        # Too few frames prove nothing alone: an edit list hides some, rates vary, and sound may run on.
        size = self.path.stat().st_size
        skipped = skips and size - (first_byte or 0) - accounted > 0.02 * size + 4096 and count < 0.98 * expected
        read = f"{count} of its {stated} frames" if count < stated else f"{count} frames"
        if missing := missing_bytes(self.path):
            raise InputError(f"{self.name}: it is cut short by {missing:,} bytes. {read} could be read.")
        if damaged or skipped or not count:
            raise InputError(f"{self.name}: it is damaged. {read} could be read.")


def missing_bytes(path: Path) -> int:
    """How far the container's last part reaches past the end of the file. 0 also where no length is stated."""
    with path.open("rb") as file:
        size, at = file.seek(0, os.SEEK_END), 0
        while at < size and (length := _part_length(file, at)):
            at += length
    return max(at - size, 0)


def _part_length(file: IO[bytes], at: int) -> int:
    """0 for what is no known part, such as a camera's own trailer, and for a part of open length."""
    file.seek(at)
    head = file.read(24)
    if head[4:8] in _BOXES:  # MP4 and QuickTime
        length = int.from_bytes(head[:4])
        return int.from_bytes(head[8:16]) if length == 1 else length
    if head[:4] == b"RIFF":  # AVI
        length = int.from_bytes(head[4:8], "little")
        return 0 if length in (0, 2**32 - 1) else 8 + length
    if head[:4] in _ASF:
        return int.from_bytes(head[16:24], "little")
    if head[:4] in (_EBML, _SEGMENT) and len(head) > 4:  # Matroska and WebM
        width = 9 - head[4].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width]) & unknown
        return 0 if length == unknown else 4 + width + length
    return 0
