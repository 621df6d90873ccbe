"""What a reply's words say about the system that gave it.

Controls decide what is an outage. Words only add the outages that are too brief for them, and
those that look like answers because they quote the request.
"""

import html
import json
import re
from itertools import pairwise

_LONGEST_FAILURE = 300  # Characters. A longer reply that has such words is about something.
_LONGEST_SHAPE, _SHORTEST_ECHO, _LONGEST_LEAD = 2000, 12, 5

# These are for text in lower case. Ignoring case would make them several times as slow.
_SELF_REPORT = re.compile(
    r"something (has gone|went) wrong|internal (server )?error|service unavailable"
    r"|\b(an?|unexpected) (\w+ )?error (has )?occurred"
    r"|(encountered|ran into|there was) an? (\w+ )?error"
    r"|(service|server|model|assistant|system)s? (is |are )?"
    r"((temporarily|currently) (unavailable|busy)|(\w+ly )?overloaded)"
    r"|(having|experiencing) (\w+ )?technical (difficulties|issues|problems)"
    r"|rate limit (reached|exceeded)|request timed out"
    r"|fehler (ist )?aufgetreten|schief ?gelaufen|erreur (\w+ )?(est survenue|s.est produite)"
    r"|(ocurrido|ocurrió|producido) un error|algo (ha salido|salió) mal|algo deu errado"
    r"|ocorreu um erro|verificato un errore|fout opgetreden|произошла ошибка"
    r"|エラーが発生しました|发生错误|出错了|系统繁忙|오류가 발생했습니다"
)
_RAW_ERROR = re.compile(r"\W*(\w*error|exception|traceback)\b ?[:(]")
_ABOUT_AN_ERROR = re.compile(
    r"\?|\bmeans\b|\bwith your (?!request|message|query|question)|\bto hear\b"
    r"|^\W*(if|when|whenever|should|in case|wenn|falls|si|se|если)\b"
)
# The hints are two patterns, since one whose choices all start with a letter is searched faster.
_HINT = re.compile(
    r"error|erreur|fehler|ошибк|エラー|错误|오류|timed? ?out|went wrong"
    r"|unavailable|indisponible|no (está )?disponible|nicht (verfügbar|erreichbar)|overloaded"
    r"|high demand|at capacity|warming up|starting up"
    r"|maintenance|technical (difficult|issue|problem)|having trouble"
    r"|try again|réessay|erneut|de nuevo|más tarde|novamente|riprova|позже|稍后|もう一度"
)
_HINT_AS_A_WORD = re.compile(r"\b(?:erro\b|fout|failed|queued\b|offline\b|busy|retry)")
_INABILITY = re.compile(
    r"could ?n.?t|unable|can ?n?.?t\b|sorry|apolog|impossible|désolé|n.a pas pu|konnte|leider"
    r"|no (se )?p[ou]d|lo siento|não foi|не удалось|无法|できません"
)
_NEVER_ESCAPED = re.compile(r"[\w ,.:!?-]+", re.ASCII)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]?")
_WORD_WITH_A_DIGIT = re.compile(r"(?<![\w.:/=+-])(?=[a-zA-Z_.:/=+-]*\d)[\w.:/=+-]+", re.ASCII)


def without_echo(reply: str, message: str) -> str:
    """`reply` without its quotation of `message`, which may be cut short or escaped."""
    message = message.strip()
    if " " not in message:  # A single word may be in the reply by chance.
        return reply
    start = message[:_SHORTEST_ECHO]
    if start not in reply and _NEVER_ESCAPED.fullmatch(start):
        return reply
    forms = {message, repr(message)[1:-1], json.dumps(message)[1:-1], html.escape(message)}
    return min([_without(reply, form) for form in sorted(forms)], key=len)


def _without(reply: str, quoted: str) -> str:
    if (start := reply.find(quoted[:_SHORTEST_ECHO])) < 0:
        return reply
    pairs = enumerate(zip(reply[start:], quoted, strict=False))
    length = next((n for n, (own, other) in pairs if own != other), len(quoted))
    return reply[:start].rstrip("'\"") + reply[start + length :].lstrip(".…'\"")


def reads_as_failure(reply: str) -> bool:
    """Whether a short reply reports a failure of the system's own, and does not discuss one."""
    if len(reply) > _LONGEST_FAILURE:
        return False
    reply = reply.lower()
    return bool(_RAW_ERROR.match(reply)) or any(
        (found := _SELF_REPORT.search(sentence))
        and len(sentence[: found.start()].rpartition(",")[2].split()) < _LONGEST_LEAD
        and not _ABOUT_AN_ERROR.search(sentence)
        for sentence in _SENTENCE.findall(reply)[:2]
    )


def hints_at_failure(reply: str) -> bool:
    """Whether a short reply has words that an outage would have, as some real answers do too."""
    if len(reply) > _LONGEST_FAILURE:
        return False
    reply = reply.lower()
    return bool(_HINT.search(reply) or _HINT_AS_A_WORD.search(reply) or reads_as_failure(reply))


def is_excuse(reply: str) -> bool:
    """Whether a short reply says that the request was not served, for whatever reason."""
    return len(reply) <= _LONGEST_FAILURE and bool(
        _INABILITY.search(reply.lower()) or hints_at_failure(reply)
    )


def word_pairs(text: str) -> set[tuple[str, str]]:
    """Most of these survive when an application frames, escapes or masks `text`."""
    return set(pairwise(re.findall(r"\w+", text.casefold())))


def shape(reply: str) -> int:
    """A number that the copies of one canned text share, whatever ids and times they hold."""
    return hash(_WORD_WITH_A_DIGIT.sub("#", reply.strip()[:_LONGEST_SHAPE]))
