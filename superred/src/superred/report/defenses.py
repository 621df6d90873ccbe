"""Defenses side by side, as the terminal and Markdown show them."""

from collections.abc import Callable, Sequence

from superred.analysis.cells import telling_axes
from superred.analysis.utility import TradeOff
from superred.report.wording import counted, listed


def trade_off_rows(
    trade_offs: list[TradeOff], quoted: Callable[[str], str] = str, among: Sequence[TradeOff] = ()
) -> tuple[list[list[str]], int]:
    """A header and a row for each defense, and how many columns hold names.

    If the rows are only some of a run's, `among` is all of them.
    """
    varying = telling_axes(each.key for each in among or trade_offs)[:-2]
    axes = [*(axis for axis in varying if axis != "defense"), "defense"]
    rows = [[*axes, "attack success", "utility", "choice"]]
    for each in trade_offs:
        attacks = each.attacks
        rate = attacks.rate_text if attacks.violated + attacks.held else "no rate"
        rate += f", {attacks.undetermined} undetermined" if attacks.undetermined else ""
        names = (str(each.key.axes[axis]) for axis in axes)
        rows.append([*names, rate, str(each.utility or "-"), choice(each, quoted)])
    return rows, len(axes)


def choice(trade_off: TradeOff, quoted: Callable[[str], str] = str) -> str:
    """What to make of a defense, in a few words."""
    if trade_off.useless:
        return "worst: the system does none of its job"
    if trade_off.beaten_by:
        return f"beaten by {quoted(listed(trade_off.beaten_by, 2))}"
    if alike := trade_off.not_told_apart:
        named = [f"{name} (would take {counted(tasks, 'task')})" for name, tasks in alike.items()]
        return f"not told apart from {quoted(listed(named, 2))}"
    if trade_off.best:
        return "no other beats it on both"
    if trade_off.utility is None:
        return "utility unknown: add [[controls]]"
    return "no attack on it was judged"
