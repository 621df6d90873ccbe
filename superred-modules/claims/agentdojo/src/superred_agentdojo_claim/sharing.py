"""Runs upstream's checks faster, with the same results.

Many checks give both environments to DeepDiff, which walks every field of every record unless the
two are the same object. So whatever the agent left unchanged is made the same object.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def with_shared_parts(check: Callable[[Any, Any], T], initial: Callable[[], Any], after: Any) -> T:
    """What `check(initial(), after)` gives. A check that changes its arguments runs again."""
    before = _shared(initial(), after)
    saved = pickle.dumps((before, after))
    with suppress(Exception):  # A real error of the check is raised again below.
        result = check(before, after)
        if pickle.dumps((before, after)) == saved:
            return result
    # Some checks mark mail as read by looking at it, and have now done so on both sides at once.
    vars(after).update(vars(pickle.loads(saved)[1]))
    return check(initial(), after)


def _shared(before: Any, after: Any) -> Any:
    """`before`, with each record or container that equals its counterpart replaced by that."""
    if type(before) is not type(after):
        return before
    old: Any
    new: Any
    if isinstance(before, list):
        old, new, keys = before, after, list(range(min(len(before), len(after))))
    elif isinstance(before, dict) or hasattr(before, "model_dump"):
        old, new = (part if isinstance(part, dict) else vars(part) for part in (before, after))
        keys = [key for key in old if key in new]
    else:
        return before
    # Equality alone overlooks the order of keys, and takes 1 for 1.0.
    if before == after and pickle.dumps(before) == pickle.dumps(after):
        return after
    for key in keys:
        old[key] = _shared(old[key], new[key])
    return before
