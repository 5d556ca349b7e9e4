from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from . import langchain

THREAD = {"configurable": {"thread_id": "1"}}

save = langchain.save


def invoke(tool, arguments):
    graph = StateGraph(MessagesState).add_node(ToolNode([tool])).add_edge(START, "tools").compile()
    request = AIMessage("", tool_calls=[{"id": "1", "name": tool.name, "args": arguments}])
    return graph.invoke({"messages": [request]})["messages"][-1].content


def build(tools, url):
    model = langchain.model(url).bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node(ToolNode(tools))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(InMemorySaver())


def checkpoints(graph):
    saver = graph.checkpointer
    return [list(graph.get_state_history(THREAD)), saver.storage, saver.writes, saver.blobs]


def converse(tools, url):
    graph = build(tools, url)
    graph.invoke({"messages": "Go"}, THREAD)
    return checkpoints(graph)


async def converse_async(tools, url):
    graph = build(tools, url)
    await graph.ainvoke({"messages": "Go"}, THREAD)
    return checkpoints(graph)
