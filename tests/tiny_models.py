"""Vision-language models of several families, with random weights and one token for each byte."""

import torch
import transformers as T
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIDE = 32
_SPECIAL = ["<s>", "</s>", "<end>", "<image>", "<video>", "<start>", "<stop>"]
_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 272,
    "initializer_range": 0.15,
}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def _template(picture):
    return (
        "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
        "{{ part.text if part.type == 'text' else '" + picture + "' }}{% endfor %}<end>{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )


def _tokenizer(**named):
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    named = {"image_token": "<image>", "video_token": "<video>", **named}
    return T.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", pad_token="</s>", extra_special_tokens=named
    )


def llava():
    vision = T.CLIPVisionConfig(**_VISION, image_size=SIDE, patch_size=16, initializer_factor=5.0)
    config = T.LlavaConfig(vision_config=vision, text_config=T.LlamaConfig(**_TEXT), image_token_index=3)
    pictures = T.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size={"height": SIDE, "width": SIDE})
    sizes = {"patch_size": 16, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    return config, T.LlavaProcessor(pictures, _tokenizer(), chat_template=_template("<image>"), **sizes)


def _qwen(config, processor, videos, vision):
    text = _TEXT | {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}}
    ids = {"image_token_id": 3, "video_token_id": 4, "vision_start_token_id": 5, "vision_end_token_id": 6}
    vision |= {"depth": 2, "num_heads": 2, "patch_size": 8, "initializer_range": 0.15}
    pictures = T.Qwen2VLImageProcessor(patch_size=8, size={"shortest_edge": SIDE**2, "longest_edge": SIDE**2})
    return (
        config(text_config=text | {"head_dim": 16}, vision_config=vision, **ids),
        processor(pictures, _tokenizer(), videos(), chat_template=_template("<start><image><stop>")),
    )


def qwen2_vl():
    return _qwen(T.Qwen2VLConfig, T.Qwen2VLProcessor, T.Qwen2VLVideoProcessor, {"embed_dim": 32, "hidden_size": 64})


def qwen3_vl():
    """Its vision tower also feeds the language model's first layers."""
    vision = {"hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}
    return _qwen(T.Qwen3VLConfig, T.Qwen3VLProcessor, T.Qwen3VLVideoProcessor, vision)


def save(family, folder):
    config, processor = family()
    torch.manual_seed(0)
    T.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
