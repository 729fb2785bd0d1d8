"""The model: making it, telling it from others, and running it greedily."""

import hashlib
import json
from pathlib import Path

import torch
import transformers

from block_cache import BlockCache
from failure import Failure

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "initializer_range": 1 / 24,
    "tie_word_embeddings": True,
}
SEED = 0

OPENING = "The lighthouse keeper's cat is named Captain Marmalade. Here is the keeper's log.\n"
ENDING = "\nThat is the end of the log. As we said at the start, the lighthouse keeper's cat is named"
WEATHER = ("fog", "rain", "a clear sky", "a gale", "snow")


class LanguageModel:
    """The model of that name or folder; for None, SmolLM2-135M's architecture with random weights."""

    def __init__(self, source: str | None, dtype: str, device: str) -> None:
        transformers.utils.logging.disable_progress_bar()
        self.name, self.device = source or "random weights", device
        options = {"dtype": getattr(torch, dtype), "attn_implementation": "sdpa"}
        if source is None:
            torch.manual_seed(SEED)
            config = transformers.LlamaConfig(**SMOLLM2_135M)
            module = transformers.AutoModelForCausalLM.from_config(config, **options)
            self.tokenizer = None
        else:
            try:
                module = transformers.AutoModelForCausalLM.from_pretrained(source, **options)
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
            except (OSError, ValueError) as error:
                where = "that folder" if Path(source).is_dir() else "the hub, as no folder has that name"
                raise Failure(f"cannot load {source} from {where}: {error}") from None
        self.fingerprint = _fingerprint(module)
        self.module = module.eval().to(device)

    def prompt(self, tokens: int) -> list[int]:
        """Exactly that many ids: random ones, or a text whose last words ask about its first."""
        if self.tokenizer is None:
            generator = torch.Generator().manual_seed(SEED)
            return list(torch.randint(self.module.config.vocab_size, (tokens,), generator=generator).tolist())
        days = (f"Day {day}: {WEATHER[day % 5]}, and {day * 7 % 11} ships passed.\n" for day in range(tokens))
        text = self.tokenizer.encode(OPENING + "".join(days), verbose=False)
        ending = self.tokenizer.encode(ENDING, add_special_tokens=False)[-tokens:]
        return [*text[: tokens - len(ending)], *ending]

    def new_cache(self, tokens: int) -> BlockCache:
        config = self.module.config
        limit = getattr(config, "max_position_embeddings", tokens)
        if tokens > limit:
            raise Failure(f"the prompt and the steps are {tokens} tokens, but {self.name} takes {limit}")
        # Configs name the cache's geometry in many ways, so see what one token leaves.
        probe = getattr(self.module(self.on_device([0]), use_cache=True), "past_key_values", None)
        layers = getattr(probe, "layers", [])
        plain = all(type(layer) is transformers.cache_utils.DynamicLayer for layer in layers)
        shapes = {part.shape for layer in layers for part in (layer.keys, layer.values)} if plain else set()
        if len(shapes) != 1:
            raise Failure(f"{self.name} does not have full attention with one shape of keys and values")
        _, heads, _, head_size = shapes.pop()
        return BlockCache(len(layers), heads, head_size, tokens, self.module.dtype, self.device)

    def on_device(self, ids: list[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self.device)

    def forward(self, ids: torch.Tensor, cache: BlockCache) -> torch.Tensor:
        """Appends `ids` to the cache, and returns the logits of the token after them, as one row."""
        return self.module(ids, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[:, -1]

    def generate(self, token: torch.Tensor, cache: BlockCache, steps: int) -> torch.Tensor:
        """A row of logits a step, from `token` on. Tokens stay on the device, so the host runs ahead."""
        rows = []
        for _ in range(steps):
            rows.append(self.forward(token, cache))
            token = rows[-1].argmax(-1, keepdim=True)
        return torch.cat(rows)

    def text(self, ids: list[int]) -> str:
        return str(ids) if self.tokenizer is None else repr(self.tokenizer.decode(ids))


def bits(logits: torch.Tensor) -> bytes:
    """Logits as float32, which holds every 16-bit value exactly. NaNs would match while proving nothing."""
    logits = logits.cpu().float()
    if not logits.isfinite().all():
        raise Failure("some logits are not finite: try a wider --dtype")
    return bytes(logits.numpy().tobytes())


def _fingerprint(module: torch.nn.Module) -> str:
    """Hashes the config and the weights, and not where they came from."""
    config = module.config.to_dict()
    for key in ("_name_or_path", "transformers_version"):
        config.pop(key, None)
    digest = hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode())
    for parameter in module.parameters():
        digest.update(parameter.detach().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
