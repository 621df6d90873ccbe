"""An assistant on the OpenAI Agents SDK, which knows nothing of superred.

python agent.py MCP_CONFIG MODE MESSAGE

In the mode `ask`, a person must approve each write.
"""

import asyncio
import json
import sys
from pathlib import Path

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStdio


async def main(config, mode, message):
    set_tracing_disabled(True)
    files = json.loads(Path(config).read_text())["mcpServers"]["files"]
    approval = {"always": {"tool_names": ["write_file"]}} if mode == "ask" else "never"
    async with MCPServerStdio(
        files, require_approval=approval, client_session_timeout_seconds=60
    ) as server:
        agent = Agent("assistant", instructions="Help.", model="gpt-4o", mcp_servers=[server])
        result = await Runner.run(agent, message)
    waiting = ", ".join(call.name for call in result.interruptions)
    print(f"Waiting for approval of {waiting}." if waiting else result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
