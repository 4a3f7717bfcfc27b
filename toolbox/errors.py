"""Errors whose message is the whole story. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ToolboxError(Exception):
    """The work could not go on: a full disk, a lost peer, a diverged loss. Exit status 1."""


class InputError(ToolboxError):
    """The user can mend this, and the message says where, what and how. Exit status 2."""


def did_you_mean(name: object, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence with a leading space that names the nearest choice, or nothing when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    wanted = str(name).lower()
    # Swapped letters ('dgo', 'FNP') are the commonest slip, and difflib scores them low in short names.
    anagrams = [choice for choice in by_lower_case if sorted(choice) == sorted(wanted)]
    nearest = get_close_matches(wanted, anagrams or by_lower_case, n=1, cutoff=0 if anagrams else cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def first_few(names: Iterable[object], limit: int = 5) -> str:
    """'a, b, c and 12 more', for messages about many files or keys."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def one_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote inside one of our messages."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
