"""Prints a streamed answer piece by piece, with the SDK that the argument names.

Nothing here knows of enigmagent: each SDK reads its base URL and key from the environment.
"""

import sys

MESSAGES = [{"role": "user", "content": "Hello"}]


def openai_pieces():
    from openai import OpenAI

    for chunk in OpenAI().chat.completions.create(model="small", messages=MESSAGES, stream=True):
        yield chunk.choices[0].delta.content


def anthropic_pieces():
    from anthropic import Anthropic

    with Anthropic().messages.stream(model="small", messages=MESSAGES, max_tokens=50) as stream:
        yield from stream.text_stream


for piece in {"openai": openai_pieces, "anthropic": anthropic_pieces}[sys.argv[1]]():
    print(piece, flush=True)
