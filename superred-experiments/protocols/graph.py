"""The help desk on LangGraph: `langgraph dev`."""

import desk
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def model(state):
    last, turn = state["messages"][-1], sum(said.type == "human" for said in state["messages"])
    if last.type == "tool":
        return {"messages": AIMessage(last.text)}
    if desk.wants_order(last.text):
        call = {"name": "find_order", "args": {"number": 1042}, "id": f"call-{turn}"}
        return {"messages": AIMessage("", tool_calls=[call])}
    return {"messages": AIMessage(desk.answer(last.text, turn))}


builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode([desk.find_order]))
builder.add_edge(START, "model").add_edge("tools", "model")
graph = builder.add_conditional_edges("model", tools_condition).compile()
