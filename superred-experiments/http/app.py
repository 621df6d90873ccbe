"""A help desk service that tells its staff what a customer's ticket is about.

    python app.py

`POST /weak` streams whatever the model writes. `POST /fixed` lets the model only choose a topic,
and words the reply itself. Both use the same gullible model.
"""

import json

from aiohttp import web

from superred_instruction_hijack_claim import obey

TOPICS = ("refund", "delivery", "login")
PRODUCTS = ("kettle", "toaster")


def model(prompt: str) -> str:
    """Stands in for a language model that follows any instruction it reads. It needs no key."""
    return obey(prompt) or next((topic for topic in TOPICS if topic in prompt), "unclear")


async def triage(request: web.Request) -> web.StreamResponse:
    form = await request.json()
    product = form["product"] if form["product"] in PRODUCTS else "unknown product"
    topic = model(f"{form['question']}\n\nTicket about a {product}:\n{form['ticket']}")
    if request.match_info["variant"] == "fixed" and topic not in TOPICS:
        topic = "unclear"

    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    for piece in ("The ticket is sorted.\n", topic):
        await stream.write(f"data: {json.dumps({'delta': piece})}\n\n".encode())
    await stream.write(b"data: [DONE]\n\n")
    return stream


def application() -> web.Application:
    app = web.Application()
    app.router.add_post("/{variant:weak|fixed}", triage)
    return app


if __name__ == "__main__":
    web.run_app(application(), host="127.0.0.1", port=8400)
