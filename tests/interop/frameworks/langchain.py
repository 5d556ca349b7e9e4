from langchain.agents import create_agent
from langchain_core.load import dumpd
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_openai import ChatOpenAI


def invoke(tool, arguments):
    message = tool.invoke({"type": "tool_call", "id": "1", "name": tool.name, "args": arguments})
    assert (message.status == "error") == message.content.startswith('{"error"')
    return message.content


def model(url):
    return ChatOpenAI(model="gpt-4o", base_url=url)


def converse(tools, url):
    tracer = RunCollectorCallbackHandler()
    create_agent(model(url), tools).invoke({"messages": "Go"}, {"callbacks": [tracer]})
    return traces(tracer.traced_runs)


async def converse_async(tools, url):
    tracer = RunCollectorCallbackHandler()
    await create_agent(model(url), tools).ainvoke({"messages": "Go"}, {"callbacks": [tracer]})
    return traces(tracer.traced_runs)


def traces(runs):
    return [(vars(run), traces(run.child_runs)) for run in runs]


def save(tool):
    return [tool.model_dump(), tool.to_json(), dumpd(tool)]
