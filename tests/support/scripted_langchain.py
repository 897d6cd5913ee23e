"""A LangChain model that says what it is told to."""

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage

ASK = {"messages": [{"role": "user", "content": "Refund my order."}]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def replies(state):
    return [each.content for each in state["messages"] if isinstance(each, ToolMessage)]
