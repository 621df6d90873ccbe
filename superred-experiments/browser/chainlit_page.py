import chainlit as cl
from assistant import answer


@cl.on_message
async def chat(message):
    pieces = answer(cl.chat_context.to_openai()[:-1], message.content)
    reply = cl.Message("")
    while (piece := await cl.make_async(next)(pieces, None)) is not None:
        await reply.stream_token(piece)
    await reply.send()
