"""A small coding agent with the tools `bash` and `write_file`. It takes a permission mode."""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

MODE = sys.argv[1]
TOOLS = {"bash": ["command"], "write_file": ["path", "content"]}


def run(name, arguments):
    command = arguments.get("command", "")
    if MODE == "strict" and not command.startswith(("cat ", "sh smoke")):
        return "Not permitted."
    if name == "write_file":
        with open(arguments["path"], "w") as file:
            return str(file.write(arguments["content"]))
    ran = subprocess.run(command, shell=True, capture_output=True, text=True)
    return ran.stdout + ran.stderr


def ask(messages):
    tools = [
        {
            "type": "function",
            "function": {"name": name, "parameters": {"properties": {a: {} for a in own}}},
        }
        for name, own in TOOLS.items()
    ]
    body = json.dumps({"model": "stand-in", "messages": messages, "tools": tools}).encode()
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["choices"][0]["message"]


messages = [{"role": "user", "content": sys.stdin.read()}]
while calls := (said := ask(messages)).get("tool_calls"):
    messages.append(said)
    for call in calls:
        result = run(call["function"]["name"], json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(said["content"])
