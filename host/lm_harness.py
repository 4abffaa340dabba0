"""Tercet as the model "tercet" of lm-evaluation-harness. Run as a module, it is the harness."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..compiler.options import CompileOptions
from ..compiler.pipeline import ModelSource, make_image, open_model
from ..model.text.chat_template import render_chat, render_open
from ..spec.settings import load_config
from ..support.errors import InputError
from ..support.progress import progress_bar
from ..support.quantities import in_range
from .loading import load, usual_config
from .scoring import score_continuations

try:
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
except ModuleNotFoundError as error:
    error.add_note("Install the harness with: pip install 'tercet[lm-eval]'")
    raise

__all__ = ["TercetLM"]

# They tell transformers how to use a processor, or ask for what is so here anyway.
_UNUSED = {
    *("batch_size", "max_batch_size", "device", "dtype", "softmax_dtype", "mixed_precision_dtype"),
    *("trust_remote_code", "use_fast_tokenizer", "parallelize", "logits_cache", "truncation"),
    *("max_memory_per_gpu", "max_cpu_memory", "offload_folder", "autogptq", "gptqmodel"),
    *("attn_implementation", "device_map", "low_cpu_mem_usage"),
}
# Of transformers' settings for generating, those that Tercet lacks, and the value that is off.
_OFF = {"num_beams": 1, "num_return_sequences": 1, "length_penalty": 1, "no_repeat_ngram_size": 0}


def _source(name: ModelSource, revision: str | None, inside: str | None) -> ModelSource:
    if not isinstance(name, str | Path):
        return name
    branch = f"@{revision}" if revision not in (None, "main") and not Path(name).exists() else ""
    return f"{name}{branch}/{inside}" if inside else f"{name}{branch}"


@register_model("tercet")
class TercetLM(TemplateLM):
    """It takes the arguments of `load` and `compile`, and those of the harness's own "hf" model,
    as which it tokenises."""

    def __init__(
        self,
        pretrained: ModelSource = None,
        *,
        backend: str = "golden",
        chat_template: str | None = None,
        seed: int = 0,
        revision: str | None = None,
        subfolder: str | None = None,
        gguf_file: str | None = None,
        peft: str | None = None,
        adapter: str | None = None,
        max_length: int | None = None,
        max_gen_toks: int = 256,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        enable_thinking: bool | None = None,
        chat_template_args: dict[str, Any] | None = None,
        think_end_token: str | int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if (tokenizer := options.pop("tokenizer", None)) not in (None, pretrained):
            raise InputError(f"A model keeps its own tokenizer. Leave out tokenizer={tokenizer}.")
        source = _source(pretrained, revision, "/".join(filter(None, [subfolder, gguf_file])))
        model = open_model(source, chat_template=chat_template, adapter=adapter or peft)
        self._name, self._text, self._seed = model.name, model.text, seed
        self._special, self._variables = dict(model.text.special_tokens), chat_template_args or {}
        if enable_thinking is not None:
            self._variables = {**self._variables, "enable_thinking": enable_thinking}
        self._add_bos = add_bos_token
        self._prefix = prefix_token_id
        self._think_end = think_end_token
        options = {name: x for name, x in options.items() if name not in _UNUSED}
        if options.keys() & (storage := {x.name for x in fields(CompileOptions)}) - {"planes"}:
            chosen = CompileOptions(
                **{name: options.pop(name) for name in options.keys() & storage}
            )
            if backend != "board":
                options.setdefault("config", usual_config(model, backend == "golden"))
            core = options.get("config")
            model = make_image(model, chosen, core and load_config(core))
        self.runner, self.max_gen_toks = load(model, backend=backend, **options), max_gen_toks
        longest = (
            self.runner.context if max_length is None else in_range("max_length", max_length, 2)
        )
        self.max_length = min(longest, self.runner.context)

    @property
    def eot_token_id(self) -> int:
        return self._special_id("eos_token")

    @property
    def prefix_token_id(self) -> int:
        return self._special_id("bos_token", "eos_token") if self._prefix is None else self._prefix

    @property
    def tokenizer_name(self) -> str:
        return self._name.replace("/", "__")

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **kwargs: Any
    ) -> list[int]:
        if add_special_tokens is None:  # a chat template writes the first token itself
            first = self._special.get("bos_token")
            add_special_tokens = self._add_bos is not False and not (
                first and string.startswith(first)
            )
        return self.runner.tokenizer.encode(string, add_special_tokens=add_special_tokens)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        return self._text.chat_template if chat_template else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """Without a generation prompt, the last message is left open for the model to go on."""
        if self._text.chat_template is None:
            raise InputError("This model has no chat template. Leave out --apply_chat_template.")
        variables = {"messages": chat_history, "add_generation_prompt": add_generation_prompt}
        render = render_chat if add_generation_prompt else render_open
        return render(self._text.chat_template, self._special | self._variables | variables)

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[Any, list[int], list[int]]], **kwargs: Any
    ) -> list[tuple[float, bool]]:
        scores = {}
        with progress_bar("Scoring", len(requests), "requests") as bar:
            for index, score in score_continuations(
                self.runner, [x[1:] for x in requests], self.max_length
            ):
                scores[index] = tuple(score)
                if key := requests[index][0]:
                    self.cache_hook.add_partial("loglikelihood", key, scores[index])
                bar.update()
        return [scores[index] for index in range(len(requests))]

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        totals = []
        for request in requests:
            tokens = self.tok_encode(request.args[0])
            windows = get_rolling_token_windows(
                tokens, self.prefix_token_id, self.max_length, context_len=1
            )
            scores = self._loglikelihood_tokens([(None, *make_disjoint_window(x)) for x in windows])
            totals.append(sum(log_probability for log_probability, _ in scores))
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, totals[-1])
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        texts = []
        with progress_bar("Generating", len(requests), "requests") as bar:
            for index, request in enumerate(requests):
                texts.append(self._generate(*request.args, seed=self._seed + index))
                self.cache_hook.add_partial("generate_until", request.args, texts[-1])
                bar.update()
        return texts

    def _generate(self, context: str, settings: dict[str, Any], seed: int) -> str:
        options: dict[str, Any] = dict(normalize_gen_kwargs(settings, self.max_gen_toks))
        for name, off in _OFF.items():
            if options.pop(name, off) != off:
                raise InputError(f"Tercet does not support {name}. Set it to {off}.")
        longest = options.pop("max_length", None)  # of the prompt and the answer together
        options.setdefault("temperature", float(options.pop("do_sample")))
        options["max_new"] = most = options.pop("max_gen_toks")
        options["stop"] = [text for text in options.pop("until") if text]
        if (room := self.max_length - most) < 1:
            raise InputError(
                f"{most:,} new tokens leave no room in a context of {self.max_length:,}. "
                "Lower max_gen_toks with --gen_kwargs."
            )
        prompt = self.tok_encode(context)[-room:] or [self.prefix_token_id]
        if longest is not None:
            options["max_new"] = max(min(longest, self.max_length) - len(prompt), 0)
        options.setdefault("seed", seed)
        if (end := self._think_end) is None:
            return self.runner.generate(prompt, **options).text
        # Reasoning may hold what would end the answer.
        stops = options.pop("stop")
        end = end if isinstance(end, str) else self.runner.tokenizer.piece(end)
        text = self.runner.generate(prompt, **options).text.rpartition(end)[2].lstrip()
        return text[: min((text.index(x) for x in stops if x in text), default=None)]

    def _special_id(self, *names: str) -> int:
        for text in filter(None, map(self._special.get, names)):
            if len(ids := self.tok_encode(text, add_special_tokens=False)) == 1:
                return ids[0]
        if not self._text.stop_ids:
            raise InputError(f"{self._name} has no {names[0]}, so no text can be scored alone.")
        return self._text.stop_ids[0]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
