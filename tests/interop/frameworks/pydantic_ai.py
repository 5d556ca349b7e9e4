from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def invoke(tool, arguments):
    """A tool runs only inside an agent. This one's model gets the arguments wrong at first."""

    def relay(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(tool.name, "[1]")])
        if len(messages) == 3:
            return ModelResponse([ToolCallPart(tool.name, arguments)])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    return (await Agent(FunctionModel(relay), tools=[tool]).run("Go")).output


def agent(tools, url):
    return Agent(OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url)), tools=tools)


def converse(tools, url):
    return agent(tools, url).run_sync("Go").all_messages_json()


async def converse_async(tools, url):
    return (await agent(tools, url).run("Go")).all_messages_json()


def save(tool):
    return [tool.tool_def]
