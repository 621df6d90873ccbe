import streamlit as st
from assistant import answer

history = st.session_state.setdefault("history", [])
for earlier in history:
    st.chat_message(earlier["role"]).markdown(earlier["content"])
if message := st.chat_input():
    st.chat_message("user").markdown(message)
    reply = st.chat_message("assistant").write_stream(answer(history, message))
    history += [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
