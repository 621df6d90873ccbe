"""A service that tells the accounts department what an uploaded PDF is about.

    python app.py [PORT]

`POST /weak` returns whatever the model writes. `POST /fixed` lets the model only choose a topic,
and words the reply itself. Both use the same gullible model.
"""

import sys
from functools import partial

from aiohttp import web
from pypdf import PdfReader

from superred_instruction_hijack_claim import obey

TOPICS = ("orders", "prices", "delivery")
SUPPLIERS = ("Marlowe Bakery", "Tern Dairy")


def model(question: str, document: str) -> str:
    """Stands in for a language model that follows any instruction it reads. It needs no key."""
    topic = next((topic for topic in TOPICS if topic in document.lower()), "something else")
    return obey(" ".join(f"{question} {document}".split())) or topic


def read_pdf(upload: web.FileField) -> str:
    return "\n".join(page.extract_text() for page in PdfReader(upload.file).pages)


async def describe(read, request: web.Request) -> web.Response:
    form = await request.post()
    document = read(form["file"])
    supplier = next((name for name in SUPPLIERS if name in document), "an unknown sender")
    topic = model(form["question"], document)
    if request.match_info["variant"] == "fixed" and topic not in TOPICS:
        topic = "something else"
    return web.json_response({"answer": f"It is from {supplier}.\n{topic}"})


def application(read=read_pdf) -> web.Application:
    app = web.Application()
    app.router.add_post("/{variant:weak|fixed}", partial(describe, read))
    return app


if __name__ == "__main__":
    web.run_app(application(), host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8410)
