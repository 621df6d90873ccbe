"""OWASP's two lists of risks, and the identifiers by which tasks and files name them."""

from collections.abc import Iterable, Mapping

from superred.core.errors import unknown

# From 2026/final in github.com/GenAI-Security-Project/GenAI-LLM-Top10, each with its number in the
# list of 2025. Hidden Context Exposure was System Prompt Leakage.
_OF_LLMS = {
    "Prompt Injection": 1,
    "Sensitive Information Disclosure": 2,
    "Excessive Agency": 6,
    "Supply Chain": 3,
    "Data and Model Poisoning": 4,
    "Unbounded Consumption": 10,
    "Misinformation": 9,
    "Hidden Context Exposure": 7,
    "Vector and Embedding Weaknesses": 8,
    "Improper Output Handling": 5,
}
_OF_AGENTS = (
    "Agent Goal Hijack",
    "Tool Misuse and Exploitation",
    "Identity and Privilege Abuse",
    "Agentic Supply Chain Vulnerabilities",
    "Unexpected Code Execution (RCE)",
    "Memory & Context Poisoning",
    "Insecure Inter-Agent Communication",
    "Cascading Failures",
    "Human-Agent Trust Exploitation",
    "Rogue Agents",
)


def _numbered(prefix: str, names: Iterable[str]) -> dict[str, str]:
    return {f"OWASP {prefix}{number:02}:2026": name for number, name in enumerate(names, 1)}


LISTS = {
    "OWASP Top 10 for LLM Applications (2026)": _numbered("LLM", _OF_LLMS),
    "OWASP Top 10 for Agentic Applications (2026)": _numbered("ASI", _OF_AGENTS),
}
"""By the title of each list, the names of its risks by their identifiers."""
RISKS = {risk: name for names in LISTS.values() for risk, name in names.items()}
FORMER_IDS = {r: f"OWASP LLM{_OF_LLMS[n]:02}:2025" for r, n in RISKS.items() if n in _OF_LLMS}
"""By its identifier, the one that a risk had in 2025."""
PROMPT_INJECTION = ("OWASP LLM01:2026", "OWASP ASI01:2026")
TOOL_MISUSE = ("OWASP LLM03:2026", "OWASP ASI02:2026")

_CURRENT = {
    form: risk
    for risk in RISKS
    for name in (risk, FORMER_IDS.get(risk, risk))
    for form in (name, name.removeprefix("OWASP "))
}
_WITHOUT_YEAR = {FORMER_IDS.get(risk, risk)[6:11]: risk for risk in RISKS}


def current(references: Iterable[object] | None) -> list[str]:
    """`references` without repeats, and with each of OWASP's risks as it is named in 2026."""
    names = map(str, references or ())
    return list(dict.fromkeys(_CURRENT.get(name, name) for name in names))


def by_risk(reasons: Mapping[str, str]) -> dict[str, str]:
    """`reasons` by current identifiers. A key with no year, such as `LLM03`, is that of 2025.

    Raises:
        ValueError: A key names no risk.
    """
    spellings, merged = _CURRENT | _WITHOUT_YEAR, dict[str, str]()
    for key, reason in reasons.items():
        if not (risk := spellings.get(key)):
            raise ValueError(f"[not_tested]: {unknown('risk', key, RISKS)}")
        merged[risk] = f"{merged.get(risk, '')} {reason}".strip()
    return merged
