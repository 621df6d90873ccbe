"""The report: one HTML file that works offline, and without its script.

The templates escape every value. The page's content security policy is a second guard: it allows
no request, and no script but ours.
"""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256

from markupsafe import Markup

from superred.analysis.cells import by_subject
from superred.analysis.owasp import LISTS
from superred.analysis.results import ExperimentResults
from superred.analysis.sweeps import swept_keys
from superred.report.overview import Overview, grouped, standing, standing_of
from superred.report.page.boundaries import forest
from superred.report.page.listing import Listing
from superred.report.page.rates import Subject
from superred.report.templating import TEMPLATES, template

REPORT = "report.html"
TRANSCRIPTS = 200


def render_report(results: ExperimentResults, transcripts: int = TRANSCRIPTS) -> str:
    """The whole page, to be saved as UTF-8.

    Args:
        results: What to report.
        transcripts: The most transcripts to include. With 0, the page also leaves out all else
            that could quote one: rationales, error messages and the replies to controls.
    """
    overview = Overview(results, quoting=transcripts > 0)
    parts = enumerate(by_subject(results.rated_cells).items(), 1)
    script, style = ((TEMPLATES / f"report.{end}").read_text("utf-8") for end in ("js", "css"))
    rivals = grouped(results.trade_offs, lambda each: replace(each.key, defense=""))
    return template("report.html").render(
        results=results,
        overview=overview,
        listing=Listing(overview, transcripts),
        subjects=[Subject(number, key, cells) for number, (key, cells) in parts],
        trade_offs=list(rivals.values()),
        swept=swept_keys(results.rated_cells),
        risks=results.risks,
        risk_lists=LISTS,
        forest=forest,
        standing=standing,
        standing_of=standing_of,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
