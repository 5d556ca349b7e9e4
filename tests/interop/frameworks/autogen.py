from autogen_agentchat.agents import AssistantAgent
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from autogen_ext.models.openai import OpenAIChatCompletionClient


def invoke(tool, arguments):
    return tool.run_json(arguments, CancellationToken())


async def converse(tools, url):
    model = OpenAIChatCompletionClient(model="gpt-4o", base_url=url)
    agent = AssistantAgent("clerk", model, tools=tools, max_tool_iterations=30)
    result = await agent.run(task="Go")
    await model.close()
    return [result.model_dump(), await agent.save_state(), agent.dump_component().model_dump()]


def save(tool):
    return [tool.dump_component().model_dump(), tool.schema]


def load(saved):
    return BaseTool.load_component(saved)
