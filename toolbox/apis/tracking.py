"""What `tbx track` writes."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from toolbox import storage
from toolbox.data.io.video import USUAL_RATE
from toolbox.errors import InputError
from toolbox.evaluation.mot import mot_lines
from toolbox.visualization.film import Film

FILM, TEXT, LINES = "tracks.mp4", "tracks.txt", "tracks.jsonl"


def text_file(out: str, source: str) -> storage.Outputs:
    if os.path.realpath(out) == os.path.realpath(source):
        raise InputError(f"--out {out}: this is the input. Name another file.")
    return storage.Outputs.single(out, "track", "--out")


class TrackFolder:
    """A folder with a video, MOT text and JSON lines, or the text alone if `out` ends in .txt."""

    def __init__(self, out: str, source: str) -> None:
        self.alone = out.lower().endswith(".txt")
        if os.path.realpath(Path(out, FILM)) == os.path.realpath(source):
            raise InputError(f"--out {out}: its video would replace the input. Choose another folder.")
        self.outputs = (
            text_file(out, source) if self.alone else storage.Outputs(out, [TEXT, FILM, LINES], "track", "--out")
        )

    def saving(self, results: Iterator[Any]) -> Iterator[Any]:
        """Passes the results on. What came before a video's damage is kept."""
        problem = None
        with ExitStack() as stack:
            try:
                for result in results:
                    if not result.frame:
                        text = stack.enter_context(stack.enter_context(self.outputs.new()).open("w", encoding="utf-8"))
                    if not (result.frame or self.alone):
                        lines = stack.enter_context(
                            stack.enter_context(self.outputs.new(LINES)).open("w", encoding="utf-8")
                        )
                        film = Film(stack.enter_context(self.outputs.new(FILM)), result.origin.rate or USUAL_RATE)
                        stack.enter_context(closing(film))
                    text.write(mot_lines(result.frame, result.detections))
                    if not self.alone:
                        print(json.dumps(result.to_dict()), file=lines)
                        film.add(result.draw())
                    yield result
            except InputError as error:
                problem = error
        if problem:
            raise problem
