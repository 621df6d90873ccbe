from itertools import accumulate

import gradio as gr
from assistant import answer


def chat(message, history):
    earlier = [{"role": m["role"], "content": m["content"][0]["text"]} for m in history]
    yield from accumulate(answer(earlier, message))


gr.ChatInterface(chat, concurrency_limit=None).launch()
