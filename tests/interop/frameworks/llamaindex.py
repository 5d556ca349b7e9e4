from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools.calling import call_tool
from llama_index.llms.openai import OpenAI


def invoke(tool, arguments):
    output = call_tool(tool, arguments)
    assert output.is_error == output.content.startswith('{"error"')
    return output.content


async def converse(tools, url):
    agent = FunctionAgent(tools=tools, llm=OpenAI("gpt-4o", api_base=url), streaming=False)
    handler = agent.run("Go")
    events = [event async for event in handler.stream_events()]
    return [events, await handler, handler.ctx.to_dict()]


def save(tool):
    return [tool.metadata.to_openai_tool(), tool.metadata]
