"""The default recipe's vision-language model in llama.cpp's server, which is a baseline for captioning."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import cv2

from benchmarks.interfaces import serving
from vidcap import hardware
from vidcap.data.video import Clip, Fit, sample_frames
from vidcap.recipes.loading import load_recipe

_SLOTS = 8
_TOKENS_OF_TWO_TILES = 128


@contextmanager
def llama_cpp(folder: Path) -> Iterator[Callable[[Sequence[Path]], list[str]]]:
    """`folder` has model.gguf and mmproj.gguf. Caching is off, since the same clips come again."""
    recipe = load_recipe("default")
    prompt, fit = recipe.generators["pretrained"].prompt, Fit(stretch=(recipe.features["vision"].side,) * 2)
    files = ["--model", folder / "model.gguf", "--mmproj", folder / "mmproj.gguf"]
    sizes = ["--threads", hardware.cores(), "--parallel", _SLOTS, "--ctx-size", 256 * _SLOTS, "--cache-ram", 0]

    def caption(clip: Path) -> str:
        (frame,) = sample_frames(Clip(clip), fit, 1)
        picture = base64.b64encode(cv2.imencode(".bmp", frame[..., ::-1])[1]).decode()
        parts = [{"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{picture}"}}]
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": prompt}]}]
        body = {"messages": messages, "temperature": 0, "max_tokens": 60, "stop": ["."], "cache_prompt": False}
        request = Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as reply:
            answer = json.load(reply)
        assert answer["usage"]["prompt_tokens"] < _TOKENS_OF_TWO_TILES, "These files make it cut a frame into tiles."
        return answer["choices"][0]["message"]["content"].strip()

    with serving(["llama-server", "--offline", *files, *sizes]) as url, ThreadPoolExecutor(_SLOTS) as clients:
        yield lambda clips: list(clients.map(caption, clips))
