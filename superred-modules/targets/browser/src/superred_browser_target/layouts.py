"""Where a chat page has its parts, as CSS selectors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """An empty selector finds nothing."""

    input: str = 'textarea, [contenteditable="true"], input[type="text"], input:not([type])'
    reply: str = ""
    send: str = ""
    """Without it, Enter sends."""
    file_input: str = 'input[type="file"]'
    busy: str = ""
    """Shown for as long as a reply is on its way."""
    error: str = ""
    """Shown when the application has failed."""
    cursor: str = ""
    """Left in a reply that the application never finished."""
    watches_requests: bool = True
    """Whether a reply is also on its way while a request is open."""


FRAMEWORKS = {
    # Gradio can hide its progress, but closes its stream of events when the work is done.
    ".gradio-container": Layout(
        input='[data-testid="textbox"]:is(textarea, input)',
        reply='[data-testid="bot"]',
        busy=".stop-button, .message.pending",
        error=".wrap > .error, .toast-body.error",
    ),
    '[data-testid="stApp"]': Layout(
        input='[data-testid="stChatInputTextArea"]',
        reply='[data-testid="stChatMessageContent"]'
        ':not([aria-label="Chat message from user" i], [aria-label="Chat message from human" i])',
        busy='[data-test-script-state]:not([data-test-script-state="notRunning"]), '
        '[data-testid="stSkeleton"]',
        error='[data-testid="stException"]',
        watches_requests=False,
    ),
    "#message-composer #chat-input": Layout(  # Chainlit
        input="#chat-input",
        reply='[data-step-type="assistant_message"] .message-content',
        busy="#stop-button",
        error='.ai-message [role="alert"]',
        cursor=".loading-cursor",
        watches_requests=False,
    ),
}
"""By a selector that only its pages match, the layout of each framework."""
