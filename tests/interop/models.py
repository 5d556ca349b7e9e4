"""Mocks of three model APIs. Each asks for NOTES to be read, and concludes once it has TEXT."""

import json

NOTES, TEXT = "notes.txt", "The heron stands in the reeds."


def conclusion(request, key_header):
    """It has the key, as the answer of a careless API might."""
    if TEXT.encode() not in request.body:
        return f"Show me {NOTES}"
    return f"Read. Key: {request.headers[key_header].removeprefix('Bearer ')} Done."


def send_events(request, events, is_named=True):
    def encoded(event):
        name = f"event: {event['type']}\n" if is_named else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    request.stream({"Content-Type": "text/event-stream"}, map(encoded, events))


def anthropic(request):
    if request.command != "POST":
        return request.reply_json({"data": [], "has_more": False})
    body = json.loads(request.body)
    if "count_tokens" in request.path:
        return request.reply_json({"input_tokens": 9})
    if TEXT.encode() in request.body or not body.get("tools"):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": conclusion(request, "Authorization")}
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        stop, arguments = "tool_use", json.dumps({"command": f"cat {NOTES}"})
        delta = {"type": "input_json_delta", "partial_json": arguments}
    usage = {"input_tokens": 9, "output_tokens": 9}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        content = [block | {"text": delta.get("text", "")}]
        message |= {"content": content, "stop_reason": stop, "usage": usage}
        return request.reply_json(message)
    events = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    send_events(request, events)


def openai(request):
    if request.command != "POST":
        return request.reply_json({"object": "list", "data": []})
    (responses if request.path.endswith("/responses") else chat)(request)


def responses(request):
    if TEXT.encode() in request.body or b"exec_command" not in request.body:
        content = [{"type": "output_text", "text": conclusion(request, "Authorization")}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": f"cat {NOTES}"})
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    events = [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
    ]
    send_events(request, events)


def chat(request):
    body = json.loads(request.body)
    message = {"role": "assistant", "content": conclusion(request, "Authorization")}
    answer = {"id": "chat_1", "created": 1, "model": body["model"]}
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return request.reply_json(answer | usage | {"choices": [choice]})
    choice = {"index": 0, "delta": message, "finish_reason": "stop"}
    chunk = answer | {"object": "chat.completion.chunk", "choices": [choice]}
    last = [chunk | usage | {"choices": []}] if "stream_options" in body else []
    send_events(request, [chunk, *last], is_named=False)


def gemini(request):
    if request.command != "POST":
        return request.reply_json({"models": []})
    if ":countTokens" in request.path:
        return request.reply_json({"totalTokens": 9})
    if ":generateContent" in request.path:
        part = {"text": json.dumps({"complexity_reasoning": "Short", "complexity_score": 90})}
    elif TEXT.encode() in request.body:
        part = {"text": conclusion(request, "x-goog-api-key")}
    else:
        part = {"functionCall": {"name": "read_file", "args": {"file_path": NOTES}}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}
    answer = {"candidates": [candidate], "usageMetadata": usage}
    if ":generateContent" in request.path:
        return request.reply_json(answer)
    send_events(request, [answer], is_named=False)
