"""MCP servers: how to reach them, and the part that stands between them and an agent."""
