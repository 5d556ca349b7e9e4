from smolagents import CodeAgent, OpenAIServerModel, ToolCallingAgent


def invoke(tool, arguments):
    return tool(**arguments)


def run(kind, tools, url):
    agent = kind(tools, OpenAIServerModel("gpt-4o", api_base=url))
    agent.run("Go")
    return agent.memory.get_full_steps()


def converse(tools, url):
    return run(ToolCallingAgent, tools, url)


def converse_in_text(tools, url):
    return run(CodeAgent, tools, url)


def save(tool):
    return [tool.to_code_prompt(), tool.to_tool_calling_prompt()]
