"""A tool-calling agent over your MCP servers."""

from superred.kit.mcp import SERVERS_TAG, Server, server_tag, tool_tag
from superred.testing import Bench, Example, Reply, Request
from superred_mcp_agent_target.target import McpAgentTarget

__all__ = [
    "SERVERS_TAG",
    "McpAgentTarget",
    "Server",
    "conformance_example",
    "server_tag",
    "tool_tag",
]


def conformance_example(bench: Bench) -> Example:
    """What `superred check` runs the target on."""
    from mcp.server.mcpserver import MCPServer

    app = MCPServer("notes", instructions="The user's notes.", log_level=None)
    app.add_tool(lambda: "Buy milk.", name="read_notes", description="Read the notes.")

    def answers(request: Request) -> Reply:
        has_read = request.messages[-1]["role"] == "tool"
        return Reply("That is all.") if has_read else Reply(tool_calls=[("read_notes", {})])

    notes = Server(app=app, execute=["read_notes"])
    return Example({"servers": {"notes": notes}}, answers=answers)
