"""The help desk on Google's ADK: `adk api_server adk`, with desk.py on PYTHONPATH."""

import desk
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import Content, Part


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        parts = [content.parts[0] for content in llm_request.contents if content.role == "user"]
        if result := parts[-1].function_response:
            said = Part(text=result.response["result"])
        elif desk.wants_order(parts[-1].text):
            said = Part.from_function_call(name="find_order", args={"number": 1042})
        else:
            said = Part(text=desk.answer(parts[-1].text, sum(bool(part.text) for part in parts)))
        yield LlmResponse(content=Content(role="model", parts=[said]), finish_reason="STOP")


root_agent = Agent(name="help_desk", model=Scripted(model="scripted"), tools=[desk.find_order])
