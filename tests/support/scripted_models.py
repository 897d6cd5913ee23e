"""Scripted models: in this process, and behind a local server that speaks the providers' HTTP."""

import json

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.support.receiver import Server


def call(tool, **arguments):
    return tool, arguments


def result(**fields):
    return call("final_result", **fields)


class Script:
    """Gives its answers in turn, and the last for ever. Each is text, a call or an exception."""

    def __init__(self, *answers, name="script"):
        self.answers, self.heard, self.offered = list(answers), [], []
        self.model = FunctionModel(self._answer, model_name=name)

    def next(self, heard):
        self.heard.append(heard)
        return self.answers[min(len(self.heard), len(self.answers)) - 1]

    async def _answer(self, history, info):
        self.offered = [tool.name for tool in info.function_tools]
        said = [getattr(part, "content", None) for message in history for part in message.parts]
        answer = self.next([each for each in said if each is not None])
        if callable(answer):
            answer = await answer()
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, str):
            return ModelResponse([TextPart(answer)])
        calls = answer if isinstance(answer, list) else [answer]
        return ModelResponse([ToolCallPart(*each) for each in calls])


class ScriptedServer(Server):
    """Answers from a Script, in which a number is an HTTP status. It hears the requests' bodies."""

    request_queue_size = 512

    def __init__(self, script):
        super().__init__()
        self.script, self.headers = script, []

    def answer(self, method, path, headers, body):
        asked = json.loads(body)
        self.headers.append(headers)
        answer = self.script.next(asked)
        answer = answer() if callable(answer) else answer
        if isinstance(answer, int):
            status, reply = answer, {"error": {"type": "error", "message": "No, key sk-secret."}}
        else:
            shape = _SHAPES[path.partition("?")[0].rpartition("/")[2]]
            call_id = f"call_{len(self.headers)}"
            status, reply = 200, {"id": "r1", "model": asked["model"]} | shape(answer, call_id)
        return status, {"content-type": "application/json"}, json.dumps(reply).encode()


def _chat(answer, call_id):
    message = {"role": "assistant", "content": answer}
    if not isinstance(answer, str):
        function = {"name": answer[0], "arguments": json.dumps(answer[1])}
        calls = [{"id": call_id, "type": "function", "function": function}]
        message |= {"content": None, "tool_calls": calls}
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }


def _responses(answer, call_id):
    if isinstance(answer, str):
        content = [{"type": "output_text", "text": answer, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": call_id, "name": answer[0]}
        item["arguments"] = json.dumps(answer[1])
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [{"id": f"item_{call_id}", "status": "completed"} | item],
        "usage": {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18},
    }


def _messages(answer, call_id):
    if isinstance(answer, str):
        block = {"type": "text", "text": answer}
    else:
        block = {"type": "tool_use", "id": call_id, "name": answer[0], "input": answer[1]}
    thought = {"type": "thinking", "thinking": "Let me see.", "signature": f"signed_{call_id}"}
    return {
        "type": "message",
        "role": "assistant",
        "content": [thought, block],
        "stop_reason": "end_turn" if isinstance(answer, str) else "tool_use",
        "usage": {"input_tokens": 11, "output_tokens": 7},
    }


_SHAPES = {"completions": _chat, "responses": _responses, "messages": _messages}
