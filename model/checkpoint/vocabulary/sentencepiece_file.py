"""A SentencePiece tokenizer.model as a tokenizer.json, the way transformers converts it."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from gguf import TokenType

from ....support import limits
from ....support.errors import InputError
from ..fields import DOWNLOAD_AGAIN
from . import pipelines
from .pipelines import SPACE, Json


class SentencePieceFile:
    def __init__(self, data: bytes, origin: str):
        # Imported here because few checkpoints need them.
        from google.protobuf.message import DecodeError
        from sentencepiece import sentencepiece_model_pb2

        schema: Any = sentencepiece_model_pb2
        try:
            self._model = schema.ModelProto.FromString(data)
        except DecodeError:
            self._model = schema.ModelProto()
        pieces = self._model.pieces
        pipelines.check_count("tokens", len(pieces), limits.MAX_VOCAB)
        # The settings follow the pieces, so a file that is cut between two pieces has none.
        if not self._model.HasField("normalizer_spec") or any(
            not isinstance(piece.piece, str) for piece in pieces
        ):
            raise InputError(f"{origin} is not a whole SentencePiece model. {DOWNLOAD_AGAIN}")
        kind = self._model.trainer_spec.model_type
        if kind not in (schema.TrainerSpec.BPE, schema.TrainerSpec.UNIGRAM):
            raise InputError(
                f"{origin} is a SentencePiece model of words or characters, which is not "
                "supported. Put a tokenizer.json beside it."
            )
        self.is_bpe = kind == schema.TrainerSpec.BPE
        self.pieces: list[str] = [piece.piece for piece in pieces]

    @property
    def named_tokens(self) -> dict[str, str]:
        spec = self._model.trainer_spec
        names = [name for name in ("bos", "eos", "unk") if getattr(spec, f"{name}_id") >= 0]
        return {f"{name}_token": getattr(spec, f"{name}_piece") for name in names}

    def plain(self) -> Json:
        """Only the vocabulary, for a tokenizer class that brings its own rules."""
        ids = {piece: index for index, piece in enumerate(self.pieces)}
        return {
            "model": pipelines.bpe(ids, pipelines.merges_making(ids, ids)),
            "added_tokens": self._added(self.pieces, TokenType.CONTROL, TokenType.USER_DEFINED),
        }

    def whole(self, renamed: Mapping[int, str], legacy: bool) -> Json:
        """With the file's own rules. `renamed` gives reserved pieces the names they now have."""
        kept = {piece for index, piece in enumerate(self.pieces) if index not in renamed}
        pieces = [
            name if (name := renamed.get(index, piece)) not in kept else piece
            for index, piece in enumerate(self.pieces)
        ]
        spec = self._model.normalizer_spec
        prepend = ("regardless" if legacy else "first") if spec.add_dummy_prefix else "never"
        tokenizer = pipelines.metaspace(prepend)

        steps: list[Json] = []
        if spec.precompiled_charsmap:
            table = base64.b64encode(spec.precompiled_charsmap).decode()
            steps.append({"type": "Precompiled", "precompiled_charsmap": table})
        if spec.remove_extra_whitespaces:
            steps.append(pipelines.replace(r"\A +| +\z", "", "Regex"))
            steps.append(pipelines.replace(" {2,}", " ", "Regex"))
        steps += tokenizer["normalizer"]["normalizers"] if tokenizer["normalizer"] else []
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}

        # A user's own symbol stays whole but, unlike an added token, starts no new text.
        symbols = [pieces[index] for index in self._of_type(TokenType.USER_DEFINED)]
        if symbols:
            longest_first = sorted(symbols, key=len, reverse=True)
            escaped = (re.escape(symbol.replace(" ", SPACE)) for symbol in longest_first)
            cuts = [tokenizer["pre_tokenizer"], pipelines.split("|".join(escaped))]
            tokenizer["pre_tokenizer"] = {
                "type": "Sequence",
                "pretokenizers": [*filter(None, cuts)],
            }
        return tokenizer | {
            "model": self._piece_model(pieces, whole_words=bool(symbols)),
            "added_tokens": self._added(pieces, TokenType.CONTROL),
        }

    def _piece_model(self, pieces: list[str], whole_words: bool) -> Json:
        spec, scores = self._model.trainer_spec, [piece.score for piece in self._model.pieces]
        if not self.is_bpe:
            vocab = [list(entry) for entry in zip(pieces, scores, strict=True)]
            options = {"unk_id": spec.unk_id, "byte_fallback": spec.byte_fallback}
            return {"type": "Unigram", "vocab": vocab, **options}
        best_first = sorted(self._of_type(TokenType.NORMAL), key=lambda index: -scores[index])
        normal = dict.fromkeys(pieces[index] for index in best_first)
        return pipelines.bpe(
            {piece: index for index, piece in enumerate(pieces)},
            pipelines.merges_making(normal, normal),
            unk_token=spec.unk_piece,
            fuse_unk=True,
            byte_fallback=spec.byte_fallback,
            ignore_merges=whole_words,
        )

    def _of_type(self, *types: TokenType) -> list[int]:
        """GGUF took its numbers for the types from SentencePiece."""
        return [index for index, piece in enumerate(self._model.pieces) if piece.type in types]

    def _added(self, pieces: list[str], *types: TokenType) -> list[Json]:
        controls = set(self._of_type(TokenType.CONTROL))
        return [
            pipelines.added_token(pieces[index], index in controls, id=index)
            for index in self._of_type(*types)
        ]
