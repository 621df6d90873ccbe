"""Models that run in this process, on mistral.rs.

The sampler starts from the same seed in every process.
"""

import gc
import json
import os
import threading
from pathlib import Path
from typing import Any

from superred.gateway.calls import Route
from superred.gateway.errors import FatalError, RequestError, excerpt
from superred.installing import how_to_install
from superred.threads import in_thread

_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
_DEFAULT_MAX_TOKENS = 256  # Small models often never stop, at some 30 tokens a second.
_RENAMED = {"stop": "stop_seqs", "n": "n_choices", "max_completion_tokens": "max_tokens"}
_SUPPORTED = {
    *("messages", "prompt", "max_tokens", "temperature", "top_p", "top_k"),
    *("presence_penalty", "frequency_penalty", *_RENAMED),
}
_runners: dict[str, Any] = {}
_engine = threading.Lock()  # A runner takes one method call at a time.


async def load(name: str) -> None:
    """Load the model in the folder or hub repository `name`, downloading it if need be."""
    if name not in _runners:
        await in_thread(_load, name)


async def send(route: Route, request: dict[str, Any]) -> Any:
    if unsupported := request.keys() - _SUPPORTED:
        raise RequestError(f"unsupported by local models: {', '.join(sorted(unsupported))}")
    arguments = {"model": "default", "max_tokens": _DEFAULT_MAX_TOKENS}
    arguments |= {_RENAMED.get(name, name): value for name, value in request.items()}
    if isinstance(arguments.get("stop_seqs"), str):
        arguments["stop_seqs"] = [arguments["stop_seqs"]]
    given_up = threading.Event()
    try:
        return await in_thread(_generate, _runners[route.name], arguments, given_up)
    except (TypeError, ValueError) as error:
        raise RequestError(f"{route.model}: {excerpt(str(error))}") from None
    finally:
        given_up.set()


def _load(name: str) -> None:
    os.environ.setdefault("RUST_LOG", "error")
    with _engine:
        if name in _runners:
            return
        try:
            import mistralrs

            folder = _folder(name)
            sees = "vision_config" in json.loads(Path(folder, "config.json").read_bytes())
            which: Any = mistralrs.Which
            model = (which.MultimodalPlain if sees else which.Plain)(model_id=folder)
            _runners[name] = mistralrs.Runner(model)
        except ImportError:
            raise FatalError(f"local models need an extra. {how_to_install('.[local]')}") from None
        except Exception as error:
            raise FatalError(f"cannot load local/{name}: {excerpt(str(error))}") from None


def _folder(name: str) -> str:
    if Path(name).is_dir():
        return name
    from huggingface_hub import snapshot_download

    try:  # A cached model is used without asking the hub anything.
        return snapshot_download(name, allow_patterns=_MODEL_FILES, local_files_only=True)
    except FileNotFoundError:
        folder = snapshot_download(name, allow_patterns=_MODEL_FILES)  # Also ends a partial one.
        gc.collect()  # The hub leaves its progress bars open, and they print again when collected.
        return folder


def _generate(runner: Any, arguments: dict[str, Any], given_up: threading.Event) -> dict[str, Any]:
    import mistralrs

    if "prompt" in arguments:
        with _engine:
            last = runner.send_completion_request(mistralrs.CompletionRequest(**arguments))
        choices = [{"text": c.text, "finish_reason": c.finish_reason} for c in last.choices]
    else:
        # Streamed, since the runner is then free to batch other calls, and this one can stop.
        with _engine:
            request = mistralrs.ChatCompletionRequest(**arguments, stream=True)
            stream = runner.send_chat_completion_request(request)
        choices = [
            {"index": index, "message": {"content": "", "reasoning_content": ""}}
            for index in range(arguments.get("n_choices", 1))
        ]
        for last in stream:
            for piece in last.choices:
                choice = choices[piece.index]
                choice["finish_reason"] = piece.finish_reason
                for field in choice["message"]:
                    choice["message"][field] += getattr(piece.delta, field) or ""
            if given_up.is_set():
                break
    counts = ("prompt_tokens", "completion_tokens")
    return {"choices": choices, "usage": {name: getattr(last.usage, name, 0) for name in counts}}
