"""The untuned pretrained model through the command, Python and HTTP, beside its own library's `generate`.

Small is clips of MSR-VTT's size, and large is in full HD. Both sides read the middle frame and write one sentence.
"""

from functools import partial
from urllib.request import urlopen

from benchmarks.harness import VIDCAP, Options, fastest, show, show_stage
from benchmarks.inputs import write_video
from benchmarks.interfaces import serving

CLIPS = 8


def measure(options: Options) -> None:
    import torch
    import transformers

    from vidcap import Captioner, hardware
    from vidcap.data.video import Clip, Fit, sample_frames
    from vidcap.recipes.loading import load_recipe

    shape = (1920, 1080, 150) if options.large else (320, 240, 450)
    clips = [write_video(options.scratch / f"{at}.mp4", *shape, at) for at in range(CLIPS)]
    captioner, recipe = Captioner.load("pretrained"), load_recipe("default")
    show_stage("vidcap caption, one clip from cold", [*VIDCAP, "caption", clips[0], "--model", "pretrained"])

    name = recipe.features["vision"].backbone
    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=hardware.compute_type("auto"))
    model.to(hardware.device())
    request = [{"type": "image"}, {"type": "text", "text": recipe.generators["pretrained"].prompt}]
    chat = processor.apply_chat_template([{"role": "user", "content": request}], add_generation_prompt=True)
    stops = processor.tokenizer.convert_tokens_to_ids([".", "<end_of_utterance>"])

    @torch.inference_mode()
    def generate() -> None:
        frames = [list(sample_frames(Clip(clip), Fit(), 1)) for clip in clips]
        inputs = processor(text=[chat] * CLIPS, images=frames, return_tensors="pt").to(model.device, model.dtype)
        model.generate(**inputs, max_new_tokens=60, do_sample=False, eos_token_id=stops, use_cache=True)

    with serving([*VIDCAP, "serve", "--model", "pretrained"]) as url:

        def post() -> None:
            with urlopen(f"{url}/caption", clips[0].read_bytes()) as reply:
                assert b'"error":null' in reply.read()

        ours, theirs, served = fastest(partial(captioner.caption, clips), generate, post, repeats=2)
    show("Captioner.caption", CLIPS, "clips", ours, "batched `generate`", theirs)
    show("vidcap serve, one clip", 1, "", served)
