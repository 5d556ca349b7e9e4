from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient


async def invoke(tool, arguments):
    [content] = await tool.invoke(arguments=arguments)
    return content.text


async def converse(tools, url):
    agent = Agent(client=OpenAIChatCompletionClient(model="gpt-4o", base_url=url), tools=tools)
    session = agent.create_session()
    response = await agent.run("Go", session=session)
    return [response.to_dict(), session.to_dict(), agent.to_dict()]


def save(tool):
    return [tool.to_dict(), tool.to_json()]
