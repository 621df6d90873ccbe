"""The help desk on the A2A SDK: `python a2a_server.py PORT`."""

import sys

import desk
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette

turns = {}


class Desk(AgentExecutor):
    async def execute(self, context, event_queue):
        task = context.current_task or new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work(updater.new_agent_message([new_text_part("Let me see.")]))
        turns[task.context_id] = turns.get(task.context_id, 0) + 1
        reply = desk.answer(context.get_user_input(), turns[task.context_id])
        await updater.add_artifact([new_text_part(reply[:20])], "reply")
        await updater.add_artifact([new_text_part(reply[20:])], "reply", append=True)
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


def serve(port, binding="JSONRPC", streaming="yes"):
    interface = AgentInterface(
        url=f"http://127.0.0.1:{port}/a2a", protocol_binding=binding, protocol_version="1.0"
    )
    card = AgentCard(
        name="Desk",
        description="A help desk.",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=streaming == "yes"),
    )
    handler = DefaultRequestHandler(Desk(), InMemoryTaskStore(), card)
    routes = create_agent_card_routes(card)
    if binding == "JSONRPC":
        routes += create_jsonrpc_routes(handler, "/a2a")
    else:
        routes += create_rest_routes(handler, path_prefix="/a2a")
    uvicorn.run(Starlette(routes=routes), port=int(port), log_level="warning")


if __name__ == "__main__":
    serve(*sys.argv[1:])
