from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool
from pydantic import TypeAdapter


def invoke(tool, arguments):
    return tool.run(**arguments)


def crew(tools, llm):
    agent = Agent(role="Clerk", goal="Work", backstory="None", tools=tools, llm=llm)
    task = Task(description="Go", expected_output="A word", agent=agent)
    return Crew(agents=[agent], tasks=[task], cache=True)


def converse(tools, url):
    team = crew(tools, LLM("gpt-4o", base_url=url))
    return [team.kickoff().model_dump(), team.agents[0].model_dump()]


async def converse_async(tools, url):
    return (await crew(tools, LLM("gpt-4o", base_url=url)).akickoff()).model_dump()


def converse_in_text(tools, url):
    llm = LLM("gpt-4o", base_url=url)
    object.__setattr__(llm, "supports_function_calling", lambda: False)
    return crew(tools, llm).kickoff().model_dump()


def save(tool):
    return [tool.model_dump(mode="json"), tool.model_dump(), tool.to_structured_tool().model_dump()]


def load(saved):
    return TypeAdapter(list[BaseTool]).validate_python([saved])[0]
