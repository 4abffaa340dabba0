"""Tercet as the model "tercet" of lm-evaluation-harness. Run as a module, it is the harness."""

from collections.abc import Sequence
from typing import Any

from ..compiler.pipeline import ModelSource, open_model
from ..model.text.chat_template import render_chat
from ..support.errors import InputError, TercetError
from ..support.progress import progress_bar
from .loading import load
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


@register_model("tercet")
class TercetLM(TemplateLM):
    """It takes the arguments of `load`, and tokenises as the harness's own "hf" model does."""

    def __init__(
        self,
        pretrained: ModelSource = None,
        *,
        backend: str = "golden",
        chat_template: str | None = None,
        seed: int = 0,
        # The harness gives these to every model. The configuration decides them.
        batch_size: object = None,
        max_batch_size: object = None,
        device: object = None,
        **options: Any,
    ) -> None:
        super().__init__()
        model = open_model(pretrained, chat_template=chat_template)
        self._name, self._text, self._seed = model.name, model.text, seed
        self._special = dict(model.text.special_tokens)
        self.runner = load(model, backend=backend, **options)

    @property
    def eot_token_id(self) -> int:
        return self._special_id("eos_token")

    @property
    def prefix_token_id(self) -> int:
        return self._special_id("bos_token", "eos_token")

    @property
    def tokenizer_name(self) -> str:
        return self._name.replace("/", "__")

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **kwargs: Any
    ) -> list[int]:
        if add_special_tokens is None:  # a chat template writes the first token itself
            first = self._special.get("bos_token")
            add_special_tokens = not (first and string.startswith(first))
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
        text = render_chat(self._text.chat_template, self._special | variables)
        if add_generation_prompt:
            return text
        last = chat_history[-1]["content"]
        for written in (last, last.strip()):  # some templates trim a message
            if written and written in text:
                return "".join(text.rpartition(written)[:2])
        raise TercetError("The chat template leaves out the last message, so it cannot go on.")

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[Any, list[int], list[int]]], **kwargs: Any
    ) -> list[tuple[float, bool]]:
        scores = {}
        with progress_bar("Scoring", len(requests), "requests") as bar:
            for index, score in score_continuations(self.runner, [x[1:] for x in requests]):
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
                tokens, self.prefix_token_id, self.runner.context, context_len=1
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
        options: dict[str, Any] = dict(normalize_gen_kwargs(settings))
        options.setdefault("temperature", float(options.pop("do_sample")))
        options["max_new"] = most = options.pop("max_gen_toks")
        options["stop"] = [text for text in options.pop("until") if text]
        if (room := self.runner.context - most) < 1:
            raise InputError(
                f"{most:,} new tokens leave no room in a context of {self.runner.context:,}. "
                "Lower max_gen_toks with --gen_kwargs."
            )
        prompt = self.tok_encode(context)[-room:] or [self.prefix_token_id]
        options.setdefault("seed", seed)
        return self.runner.generate(prompt, **options).text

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
