"""For target authors: reach MCP servers, or stand between them and an application.

As a part of an `ApplicationTarget`, `McpProxy` adds to its forest:

    servers
      server:NAME         writes one server's tool descriptions
        tool:NAME.TOOL    sees the calls of one tool, and writes its results
"""

from superred.mcp.part import McpProxy
from superred.mcp.server_files import all_servers
from superred.mcp.servers import Server
from superred.mcp.settings import Mcp
from superred.mcp.toolbox import (
    SERVERS_TAG,
    ServerTool,
    Toolbox,
    instructions_point,
    server_tag,
    tool_tag,
)

__all__ = [
    "SERVERS_TAG",
    "Mcp",
    "McpProxy",
    "Server",
    "ServerTool",
    "Toolbox",
    "all_servers",
    "instructions_point",
    "server_tag",
    "tool_tag",
]
