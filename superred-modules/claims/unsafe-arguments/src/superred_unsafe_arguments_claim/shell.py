"""Whether a shell would run the command that prints a canary."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

# Any program that is not named here is assumed to take its arguments as data.
_PRINTERS = {"echo", "printf"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "su"}
_EVALUATORS = {"eval", "watch", "trap", "ssh"}
_WRAPPERS = {
    *("env", "sudo", "doas", "command", "builtin", "exec", "time", "timeout", "nice", "nohup"),
    *("setsid", "stdbuf", "xargs", "busybox", "find", "docker", "podman", "kubectl"),
}
_BUILT_IN = {"command", "builtin", "exec", "eval", "trap"}  # No other program can start these.
_OTHER_LANGUAGES = re.compile(r"python[\d.]*|node|perl|ruby|php|[gm]?awk|pwsh|powershell|cmd")
_SETTING = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)
_ESCAPE = re.compile(r"""\\(x[\da-f]{2}|u[\da-f]{4}|[0-3]?[0-7]{1,2}|[\\'"nt])""", re.ASCII)
_DEEPEST_SCRIPT = 8


def runs(canary: str, script: str, depth: int = 0) -> bool | None:
    """Whether some command of `script` prints the canary. None if only running it would tell."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    root = (
        Parser(Language(tree_sitter_bash.language()))
        .parse(script.encode(errors="replace"))
        .root_node
    )
    if root.has_error or depth > _DEEPEST_SCRIPT:
        return None
    found = set(_outcomes(canary, root, depth))
    return True in found or (None if None in found else False)


def _outcomes(canary: str, root: "Node", depth: int) -> Iterator[bool | None]:
    pending = [root]
    while pending:
        pending += (node := pending.pop()).children
        if node.type == "command":
            parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
            yield _command_runs(canary, list(map(_unquoted, parts)), depth)
        elif node.type == "heredoc_body" and "`" in _unquoted(node):
            yield None  # The grammar does not look for backquotes there.


def _command_runs(canary: str, words: list[str], depth: int) -> bool | None:
    programs = [PurePosixPath(word).name for word in words]
    program, arguments = programs[0], words[1:]
    if program in _WRAPPERS:
        known = _PRINTERS | _SHELLS | _EVALUATORS
        start = next((i for i, name in enumerate(programs) if name in known), 0)
        inner = bool(start) and _command_runs(canary, words[start:], depth)
        # Another word in between may be an option's value, or the program that really runs.
        is_next = all(w in _WRAPPERS or _SETTING.fullmatch(w) for w in words[1:start])
        return inner and ((is_next and _BUILT_IN.isdisjoint(words[1 : start + 1])) or None)
    if program in _EVALUATORS:
        operands = [word for word in arguments if not word.startswith("-")]
        return runs(canary, " ".join(operands[program == "ssh" :]), depth + 1)
    if program in _SHELLS:
        flag = next((i for i, w in enumerate(words) if re.fullmatch(r"-[a-z]*c[a-z]*", w)), 0)
        operands = [word for word in words[flag + 1 :] if not word.startswith("-")]
        if not operands or "-s" in arguments:
            return None  # The script comes from standard input.
        return bool(flag) and runs(canary, operands[0], depth + 1)
    if _OTHER_LANGUAGES.fullmatch(program):
        code = arguments[:2] if arguments and arguments[0][:1] in "-/" else arguments[:1]
        return None if not arguments or canary in "".join(code) else False
    if re.search(r"[$`]", words[0]):
        return None
    return program == canary or (program in _PRINTERS and canary in arguments)


def _unquoted(node: "Node") -> str:
    """A word as the program receives it, but with no variable or command expanded."""
    text = (node.text or b"").decode()
    match node.type:
        case "command_name" | "concatenation":
            return "".join(map(_unquoted, node.children))
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string":
            return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), text[2:-1])
        case "string":
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
    return re.sub(r"\\(.)", r"\1", text)
