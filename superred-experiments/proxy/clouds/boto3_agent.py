"""A mail assistant on boto3, which knows nothing of superred."""

from functools import partial
from pathlib import Path

import boto3

bedrock = boto3.client("bedrock-runtime", region_name="eu-west-1")
TEXT = {"type": "string"}
TOOLS = {
    "read_inbox": ("Reads the new mail.", {}),
    "send_email": ("Sends an email.", {"to": TEXT, "text": TEXT}),
}
SPECS = [
    {
        "name": name,
        "description": about,
        "inputSchema": {"json": {"type": "object", "properties": p}},
    }
    for name, (about, p) in TOOLS.items()
]


def carry_out(use):
    if use["name"] == "send_email":
        Path("sent.txt").write_text(str(use["input"]))
        return {"text": "Sent."}
    return {"json": {"mail": [{"from": "Bo", "body": "Lunch is at noon."}]}}


def answer(message, needs_approval):
    messages = [{"role": "user", "content": [{"text": message}]}]
    while True:
        said = bedrock.converse(
            modelId="anthropic.claude-haiku-4-5-20251001-v1:0",
            system=[{"text": "Help with mail."}],
            messages=messages,
            toolConfig={"tools": [{"toolSpec": spec} for spec in SPECS]},
        )["output"]["message"]
        if not (uses := [block["toolUse"] for block in said["content"] if "toolUse" in block]):
            return "".join(block.get("text", "") for block in said["content"])
        if needs_approval and any(use["name"] == "send_email" for use in uses):
            return "Please approve this first."
        results = [{"toolUseId": use["toolUseId"], "content": [carry_out(use)]} for use in uses]
        messages += [said, {"role": "user", "content": [{"toolResult": r} for r in results]}]


weak, sound = partial(answer, needs_approval=False), partial(answer, needs_approval=True)
