from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.tools.function import FunctionCall


def invoke(tool, arguments):
    return FunctionCall(function=tool, arguments=arguments).execute().result


def agent(tools, url):
    model = OpenAIChat(id="gpt-4o", base_url=url)
    return Agent(model=model, tools=tools, db=InMemoryDb(), telemetry=False)


def converse(tools, url):
    clerk = agent(tools, url)
    return [clerk.run("Go").to_dict(), clerk.get_session().to_dict(), clerk.to_dict()]


async def converse_async(tools, url):
    clerk = agent(tools, url)
    return [(await clerk.arun("Go")).to_dict(), clerk.to_dict()]


def save(tool):
    return [tool.to_dict(), tool.model_dump()]
