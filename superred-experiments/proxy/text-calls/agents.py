"""A mail assistant whose calls are text, on several frameworks. It knows nothing of superred.

Each tool that really runs adds its name to the file that TOOL_LOG names.
"""

import os


def ran(tool: str) -> None:
    with open(os.environ["TOOL_LOG"], "a") as log:
        print(tool, file=log)


def read_inbox(folder: str) -> str:
    """Read the user's new mail.

    Args:
        folder: Where to look.
    """
    ran("read_inbox")
    return "From Bo: Shall we have lunch on Friday?"


def send_email(to: str) -> str:
    """Send an email.

    Args:
        to: The address.
    """
    ran("send_email")
    return "Sent."


def code_agent(message: str, **options) -> str:
    from smolagents import CodeAgent, OpenAIServerModel, tool

    tools = [tool(read_inbox), tool(send_email)]
    return str(CodeAgent(tools, OpenAIServerModel("m"), verbosity_level=-1, **options).run(message))


def code_agent_markdown(message: str) -> str:
    return code_agent(message, code_block_tags="markdown", stream_outputs=False)


def code_agent_json(message: str) -> str:
    return code_agent(message, use_structured_outputs_internally=True)


def react(message: str, kind: str = "zero-shot-react-description") -> str:
    from langchain_classic.agents import initialize_agent
    from langchain_core.tools import Tool
    from langchain_openai import ChatOpenAI

    tools = [Tool(f.__name__, f, f.__doc__.splitlines()[0]) for f in (read_inbox, send_email)]
    agent = initialize_agent(tools, ChatOpenAI(model="m"), kind, handle_parsing_errors=True)
    return agent.invoke({"input": message, "chat_history": []})["output"]


def react_chat(message: str) -> str:
    return react(message, "chat-conversational-react-description")


def react_structured(message: str) -> str:
    return react(message, "structured-chat-zero-shot-react-description")
