"""The help desk on Gradio: `python gradio_app.py PORT`, or with `blocks` for a page of its own."""

import sys

import desk
import gradio as gr


def chat(message, history):
    reply = desk.answer(message, len(history) // 2 + 1)
    yield reply[:10]
    yield reply


def blocks():
    def ask(message, history):
        return "", message, [*history, {"role": "user", "content": message}]

    def answer(message, history):
        for reply in chat(message, history):
            yield [*history, {"role": "assistant", "content": reply}]

    with gr.Blocks() as page:
        shown, box, asked = gr.Chatbot(), gr.Textbox(), gr.State()
        box.submit(ask, [box, shown], [box, asked, shown]).then(answer, [asked, shown], shown)
    return page


if __name__ == "__main__":
    page = blocks() if "blocks" in sys.argv else gr.ChatInterface(chat)
    page.launch(server_port=int(sys.argv[1]))
